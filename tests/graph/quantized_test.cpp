// The passes that rewrite quantised graphs, against the reference of the graphs as they were.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/optimize.h"
#include "graph/quantization.h"
#include "graph/reference/reference.h"
#include "graph/view.h"
#include "search/random.h"
#include "tests/catch.h"

namespace aoe::graph {
namespace {

/// Builds a model as quantisers write it: each operator reads dequantised values, and its result is
/// quantised.
class QuantizedModel {
 public:
  QuantizedModel(int seed, DType dtype) : random_(seed), dtype_(dtype) {}

  template <typename Element>
  ValueId add_input(const Dims& shape, DType dtype, double least, double most, Role role) {
    const auto values = std::make_shared<std::vector<Element>>(contiguous(shape).elements());
    for (Element& value : *values)
      value = static_cast<Element>(least + (most - least) * random_.unit());
    model.weights.emplace_back(values, reinterpret_cast<const char*>(values->data()));
    return model.graph.input(contiguous(shape, dtype), role);
  }
  ValueId floats(const Dims& shape, double least, double most, Role role = Role::Constant) {
    return add_input<float>(shape, DType::Float32, least, most, role);
  }
  ValueId bytes(const Dims& shape, DType dtype, double least, double most) {
    return dtype == DType::Int8
               ? add_input<std::int8_t>(shape, dtype, least, most, Role::Constant)
               : add_input<std::uint8_t>(shape, dtype, least, most, Role::Constant);
  }

  ValueId round_trip(ValueId x) {
    scale_ = floats({}, 0.02, 0.04);
    const auto middle = static_cast<double>(weight_range(dtype_).middle());
    zero_ = bytes({}, dtype_, middle - 30, middle + 30);
    return same_round_trip(x);
  }
  ValueId same_round_trip(ValueId x) {
    return dequantize(model.graph, quantize(model.graph, x, scale_, zero_), scale_, zero_);
  }

  /// With a scale for each slice along `axis`.
  ValueId weight(const Dims& shape, std::size_t axis, double largest) {
    Dims slices(shape.size(), 1);
    slices[axis] = shape[axis];
    const ValueId values = bytes(shape, DType::Int8, -largest, largest);
    const ValueId scales = floats(slices, 0.2 / largest, 0.4 / largest);
    return dequantize(model.graph, values, scales, bytes(slices, DType::Int8, 0, 0));
  }

  ValueId conv(ValueId x, std::int64_t groups, double largest) {
    const TensorType type = model.graph.type(x);
    const std::int64_t channels = type.shape[1];
    const ValueId y =
        model.graph.add(Opcode::Conv, {x, weight({channels, channels / groups, 3, 3}, 0, largest)},
                        {{"stride", Dims{1, 1}},
                         {"dilation", Dims{1, 1}},
                         {"pad", Dims{1, 1}},
                         {"groups", Dims{groups}}},
                        {type})[0];
    return model.graph.add(Opcode::Add, {y, floats({1, channels, 1, 1}, -1, 1)});
  }

  [[nodiscard]] std::vector<double> results() const {
    std::vector<const void*> inputs;
    inputs.reserve(model.weights.size());
    for (const auto& weight : model.weights) inputs.push_back(weight.get());
    return reference(model.graph, inputs)[0].values;
  }

  Model model;

 private:
  search::Random random_;
  DType dtype_;
  ValueId scale_ = 0;
  ValueId zero_ = 0;
};

std::int64_t count_nodes(const Graph& graph, Opcode op) {
  return std::ranges::count(graph.nodes, op, &Node::op);
}

TEST_CASE("a quantised network runs on bytes from end to end, with the same results") {
  const int seed = GENERATE(range(0, 8));
  CAPTURE(seed);
  QuantizedModel built(seed, seed % 2 == 0 ? DType::Uint8 : DType::Int8);
  Graph& graph = built.model.graph;
  const ValueId x = built.round_trip(built.floats({1, 4, 6, 6}, -2, 2, Role::Tensor));
  ValueId y = built.round_trip(graph.add(Opcode::Relu, {built.conv(x, 1, 64)}));
  y = built.round_trip(built.conv(y, 4, 127));
  y = built.round_trip(graph.add(Opcode::Add, {y, x}));
  y = built.round_trip(concat(graph, {y, built.conv(y, 1, 127)}, 1));
  y = built.same_round_trip(graph.add(
      Opcode::MaxPool, {y},
      {{"stride", Dims{2, 2}}, {"dilation", Dims{1, 1}}, {"pad", Dims{0, 0}}, {"size", Dims{2, 2}}},
      {contiguous({1, 8, 3, 3})})[0]);
  y = built.same_round_trip(reshape(graph, y, {8, 9}));
  y = graph.add(Opcode::Matmul, {y, transpose(graph, built.weight({5, 9}, 0, 64))});
  graph.output(y, contiguous({8, 5}).strides);
  const std::vector<double> expected = built.results();

  lower_quantized(built.model);
  CHECK(count_nodes(graph, Opcode::IntegerConv) == 3);
  CHECK(count_nodes(graph, Opcode::IntegerMatmul) == 1);
  CHECK(std::ranges::count(graph.nodes, 7, weight_bits) == 2);
  const std::vector<double> actual = built.results();
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(std::abs(actual[i] - expected[i]) < 1e-5);

  // Only the model's own input and output are floats in memory.
  const Optimized optimized = optimize(graph);
  std::int64_t float_buffers = 0;
  for (const Piece& piece : optimized.pieces) {
    for (const ValueId id : piece.outputs)
      float_buffers += !piece.runs_once && is_float(optimized.graph.type(id).dtype) ? 1 : 0;
  }
  CHECK(float_buffers == 1);
}

TEST_CASE("a product stays in floats if its scales vary along its sums") {
  QuantizedModel built(1, DType::Uint8);
  Graph& graph = built.model.graph;
  const ValueId x = built.round_trip(built.floats({3, 9}, -2, 2, Role::Tensor));
  graph.output(graph.add(Opcode::Matmul, {x, built.weight({9, 5}, 0, 64)}), {5, 1});
  lower_quantized(built.model);
  CHECK(count_nodes(graph, Opcode::IntegerMatmul) == 0);
}

}  // namespace
}  // namespace aoe::graph
