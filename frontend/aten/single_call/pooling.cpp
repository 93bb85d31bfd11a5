// Max and average pooling.
#include <algorithm>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "frontend/decompositions/window.h"

namespace aoe::aten {
namespace {

using frontend::WindowAxis;

/// A pooling's geometry. The shapes are PyTorch's, so an image may have no batch axis.
struct Pooling {
  TensorType input;
  Dims output;
  graph::Attributes window;

  [[nodiscard]] TensorType result(const Dims& shape, DType dtype = DType::Float32) const {
    TensorType type = laid_out(shape, suggests_channels_last(input));
    type.dtype = dtype;
    return type;
  }

  /// Adds the call's only part, which applies `op` to `arguments`.
  void lower(CallBuilder& b, Opcode op, const std::vector<std::pair<Name, TensorType>>& arguments,
             const std::vector<TensorType>& results) const {
    Graph& g = b.part();
    std::vector<ValueId> operands;
    operands.reserve(arguments.size());
    for (const auto& [name, type] : arguments) operands.push_back(b.read(name, with_rank(type, 4)));
    std::vector<TensorType> images = results;
    for (TensorType& image : images) image = with_rank(image, 4);
    const std::vector<ValueId> values = g.add(op, std::move(operands), window, images);
    for (std::size_t i = 0; i < values.size(); ++i) {
      b.result(i, results[i], values[i], images[i].strides);
    }
  }
};

TensorType pooling_input(const CallBuilder& b) {
  TensorType input = b.tensor("self");
  require(input.rank() == 3 || input.rank() == 4);
  return input;
}

Pooling pooling_over(const TensorType& input, const std::vector<WindowAxis>& axes,
                     std::optional<bool> count_padding) {
  Dims output(input.shape.begin(), input.shape.end() - 2);
  output.insert(output.end(), {axes[0].output, axes[1].output});
  return {input, output, frontend::pool_attributes(axes[0], axes[1], count_padding)};
}

Pooling sliding(const CallBuilder& b) {
  const TensorType input = pooling_input(b);
  const Dims size = b.integers("kernel_size", 2, 1);
  const Dims stride = b.integers("stride").empty() ? size : b.integers("stride", 2, 1);
  const Dims pad = b.integers("padding", 2, 0);
  const Dims dilation = b.has("dilation") ? b.integers("dilation", 2, 1) : Dims{1, 1};
  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < 2; ++i) {
    WindowAxis axis{
        input.shape[input.rank() - 2 + i], size[i], stride[i], dilation[i], pad[i], pad[i]};
    require(pad[i] <= size[i] / 2);
    require(axis.count_windows() > 0 && dilation[i] <= axis.input,
            "its window is larger than its input");
    axis.output = axis.count_windows(b.flag("ceil_mode"));
    axes.push_back(axis);
  }
  if (!b.has("count_include_pad")) return pooling_over(input, axes, std::nullopt);
  require(!b.has("divisor_override"), "it overrides the divisor");
  return pooling_over(input, axes, b.flag("count_include_pad"));
}

Pooling adaptive(const CallBuilder& b, const Dims& windows) {
  const TensorType input = pooling_input(b);
  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < 2; ++i) {
    const std::int64_t extent = input.shape[input.rank() - 2 + i];
    require(extent % windows[i] == 0, "its windows are uneven");
    axes.push_back(
        {.size = extent / windows[i], .stride = extent / windows[i], .output = windows[i]});
  }
  return pooling_over(input, axes, false);
}

void max_pool(CallBuilder& b) {
  const Pooling p = sliding(b);
  p.lower(b, Opcode::MaxPool, {{"self", p.input}},
          {p.result(p.output), p.result(p.output, DType::Int64)});
}

void max_pool_backward(CallBuilder& b) {
  const Pooling p = sliding(b);
  const TensorType indices = b.tensor("indices", DType::Int64);
  require(indices.shape == p.output);
  p.lower(b, Opcode::MaxPoolGrad,
          {{"grad_output", b.shaped("grad_output", p.output)}, {"indices", indices}},
          {p.result(p.input.shape)});
}

void average(CallBuilder& b, const Pooling& p) {
  p.lower(b, Opcode::AvgPool, {{"self", p.input}}, {p.result(p.output)});
}

void average_backward(CallBuilder& b, const Pooling& p) {
  p.lower(b, Opcode::AvgPoolGrad, {{"grad_output", b.shaped("grad_output", p.output)}},
          {p.result(p.input.shape)});
}

}  // namespace

void add_pooling_rules(Rules& rules) {
  rules["aten.max_pool2d_with_indices.default"] = max_pool;
  rules["aten.max_pool2d_with_indices_backward.default"] = max_pool_backward;
  rules["aten.avg_pool2d.default"] = [](CallBuilder& b) { average(b, sliding(b)); };
  rules["aten.avg_pool2d_backward.default"] = [](CallBuilder& b) {
    average_backward(b, sliding(b));
  };
  rules["aten._adaptive_avg_pool2d.default"] = [](CallBuilder& b) {
    require(b.integers("output_size").size() == 2);
    average(b, adaptive(b, b.integers("output_size", 2, 1)));
  };
  rules["aten._adaptive_avg_pool2d_backward.default"] = [](CallBuilder& b) {
    const Dims shape = b.tensor("grad_output").shape;
    require(shape.size() >= 3);
    average_backward(b, adaptive(b, Dims(shape.end() - 2, shape.end())));
  };
}

}  // namespace aoe::aten
