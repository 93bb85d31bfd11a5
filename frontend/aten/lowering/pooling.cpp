// Max and average pooling.
#include <algorithm>

#include "frontend/aten/lowering/builder.h"
#include "frontend/aten/lowering/strides.h"

namespace aoe::aten {
namespace {

using graph::Dims;
using graph::DType;
using graph::Graph;
using graph::Opcode;
using graph::TensorType;
using graph::ValueId;
using Name = Builder::Name;

/// Tensors are as PyTorch has them, where an image may lack its batch axis.
struct Pooling {
  TensorType input;
  Dims output;
  graph::Attributes window;

  [[nodiscard]] TensorType result(const Dims& shape, DType dtype = DType::Float32) const {
    TensorType type = laid_out(shape, suggests_channels_last(input));
    type.dtype = dtype;
    return type;
  }

  /// The one part: `op` from those arguments to results of those types.
  void lower(Builder& b, Opcode op, const std::vector<std::pair<Name, TensorType>>& arguments,
             const std::vector<TensorType>& results) const {
    Graph& g = b.part();
    std::vector<ValueId> operands;
    operands.reserve(arguments.size());
    for (const auto& [name, type] : arguments) operands.push_back(b.read(name, padded(type, 4)));
    std::vector<TensorType> images = results;
    for (TensorType& image : images) image = padded(image, 4);
    const std::vector<ValueId> values = g.add(op, std::move(operands), window, images);
    for (std::size_t i = 0; i < values.size(); ++i) {
      b.result(i, results[i], values[i], images[i].strides);
    }
  }
};

Pooling read_input(const Builder& b) {
  const TensorType input = b.tensor("self");
  require(input.rank() == 3 || input.rank() == 4);
  return {input, input.shape};
}

Pooling sliding(const Builder& b) {
  Pooling p = read_input(b);
  const Dims size = b.integers("kernel_size", 2, 1);
  const Dims stride = b.integers("stride").empty() ? size : b.integers("stride", 2, 1);
  const Dims pad = b.integers("padding", 2, 0);
  const Dims dilation = b.has("dilation") ? b.integers("dilation", 2, 1) : Dims{1, 1};
  const bool round_up = b.flag("ceil_mode");
  for (std::size_t axis = 0; axis < 2; ++axis) {
    std::int64_t& extent = p.output[p.output.size() - 2 + axis];
    const std::int64_t room = extent + 2 * pad[axis] - dilation[axis] * (size[axis] - 1) - 1;
    require(pad[axis] <= size[axis] / 2);
    require(room >= 0 && dilation[axis] <= extent, "its window is larger than its input");
    std::int64_t windows = (room + (round_up ? stride[axis] - 1 : 0)) / stride[axis] + 1;
    // The last window must begin inside the input or its leading padding.
    if (round_up && (windows - 1) * stride[axis] >= extent + pad[axis]) --windows;
    extent = windows;
  }
  p.window = {{"size", size}, {"stride", stride}, {"pad", pad}, {"dilation", dilation}};
  if (b.has("count_include_pad")) {
    require(!b.has("divisor_override"), "it overrides the divisor");
    p.window["counted"] =
        b.flag("count_include_pad") ? Dims{pad[0], pad[1], pad[0], pad[1]} : Dims(4, 0);
  }
  return p;
}

Pooling adaptive(const Builder& b, const Dims& windows) {
  Pooling p = read_input(b);
  Dims size;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    std::int64_t& extent = p.output[p.output.size() - 2 + axis];
    require(extent % windows[axis] == 0, "its windows are uneven");
    size.push_back(extent / windows[axis]);
    extent = windows[axis];
  }
  p.window = {{"size", size},
              {"stride", size},
              {"pad", Dims{0, 0}},
              {"dilation", Dims{1, 1}},
              {"counted", Dims(4, 0)}};
  return p;
}

void max_pool(Builder& b) {
  const Pooling p = sliding(b);
  p.lower(b, Opcode::MaxPool, {{"self", p.input}},
          {p.result(p.output), p.result(p.output, DType::Int64)});
}

void max_pool_backward(Builder& b) {
  const Pooling p = sliding(b);
  const TensorType indices = b.tensor("indices", DType::Int64);
  require(indices.shape == p.output);
  p.lower(b, Opcode::MaxPoolGrad,
          {{"grad_output", b.shaped("grad_output", p.output)}, {"indices", indices}},
          {p.result(p.input.shape)});
}

void average(Builder& b, const Pooling& p) {
  p.lower(b, Opcode::AvgPool, {{"self", p.input}}, {p.result(p.output)});
}

void average_backward(Builder& b, const Pooling& p) {
  p.lower(b, Opcode::AvgPoolGrad, {{"grad_output", b.shaped("grad_output", p.output)}},
          {p.result(p.input.shape)});
}

}  // namespace

void add_pooling_rules(Rules& rules) {
  rules["aten.max_pool2d_with_indices.default"] = max_pool;
  rules["aten.max_pool2d_with_indices_backward.default"] = max_pool_backward;
  rules["aten.avg_pool2d.default"] = [](Builder& b) { average(b, sliding(b)); };
  rules["aten.avg_pool2d_backward.default"] = [](Builder& b) { average_backward(b, sliding(b)); };
  rules["aten._adaptive_avg_pool2d.default"] = [](Builder& b) {
    require(b.integers("output_size").size() == 2);
    average(b, adaptive(b, b.integers("output_size", 2, 1)));
  };
  rules["aten._adaptive_avg_pool2d_backward.default"] = [](Builder& b) {
    const Dims shape = b.tensor("grad_output").shape;
    require(shape.size() >= 3);
    average_backward(b, adaptive(b, Dims(shape.end() - 2, shape.end())));
  };
}

}  // namespace aoe::aten
