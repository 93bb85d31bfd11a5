// Max and average pooling.
#include <algorithm>
#include <utility>

#include "frontend/aten/single_call/builder.h"
#include "frontend/aten/single_call/strides.h"
#include "frontend/decompositions/window.h"
#include "graph/analysis/resampling.h"

namespace aoe::aten {
namespace {

using frontend::WindowAxis;

/// A pooling's geometry. The shapes are PyTorch's, so an image may have no batch axis.
struct Pooling {
  TensorType input;
  Dims output;
  graph::Attributes window;
  std::size_t rank = 4;  ///< With a batch axis.
  bool channels_last = false;

  [[nodiscard]] TensorType result(const Dims& shape, DType dtype = DType::Float32) const {
    TensorType type = laid_out(shape, channels_last);
    type.dtype = dtype;
    return type;
  }

  /// Adds the call's only part, which applies `op` to `arguments`.
  void lower(CallBuilder& b, Opcode op, const std::vector<std::pair<Name, TensorType>>& arguments,
             const std::vector<TensorType>& results) const {
    Graph& g = b.part();
    std::vector<ValueId> operands;
    operands.reserve(arguments.size());
    for (const auto& [name, type] : arguments)
      operands.push_back(b.read(name, with_rank(type, rank)));
    std::vector<TensorType> images = results;
    for (TensorType& image : images) image = with_rank(image, rank);
    const std::vector<ValueId> values = g.add(op, std::move(operands), window, images);
    for (std::size_t i = 0; i < values.size(); ++i) {
      b.result(i, results[i], values[i], images[i].strides);
    }
  }
};

std::size_t spatial_axes(const CallBuilder& b) {
  return b.call().op.find("pool3d") != std::string::npos ? 3 : 2;
}

/// The pooling without its window, and with the input's shape as its output's.
Pooling pooling_of(const CallBuilder& b) {
  const std::size_t rank = 2 + spatial_axes(b);
  const TensorType input = b.tensor("self");
  require(input.rank() == rank - 1 || input.rank() == rank);
  require(input.rank() == rank || rank == 4 || is_contiguous(input),
          "its volume has no batch, and is not contiguous");
  // PyTorch's averages of volumes are always contiguous.
  const bool follows_input = input.rank() == rank && (rank == 4 || b.has("dilation"));
  return {input, input.shape, {}, rank, follows_input && suggests_channels_last(input)};
}

Pooling sliding(const CallBuilder& b) {
  Pooling p = pooling_of(b);
  const std::size_t count = spatial_axes(b);
  const Dims size = b.integers("kernel_size", count, 1);
  const Dims stride = b.integers("stride").empty() ? size : b.integers("stride", count, 1);
  const Dims pad = b.integers("padding", count, 0);
  const Dims dilation = b.has("dilation") ? b.integers("dilation", count, 1) : Dims(count, 1);
  std::optional<bool> count_padding;
  if (b.has("count_include_pad")) count_padding = b.flag("count_include_pad");
  require(!b.has("divisor_override"), "it overrides the divisor");
  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < count; ++i) {
    std::int64_t& extent = p.output[p.input.rank() - count + i];
    WindowAxis axis{extent, size[i], stride[i], dilation[i], pad[i], pad[i]};
    require(pad[i] <= size[i] / 2 && (count == 2 || !count_padding || size[i] <= extent));
    require(axis.count_windows() > 0 && dilation[i] <= axis.input,
            "its window is larger than its input");
    extent = axis.output = axis.count_windows(b.flag("ceil_mode"));
    axes.push_back(axis);
  }
  p.window = frontend::pool_attributes(axes, count_padding);
  return p;
}

/// Uneven windows make it a resampling.
void adaptive(CallBuilder& b, const Dims& windows, bool backward) {
  Pooling p = pooling_of(b);
  std::vector<WindowAxis> axes;
  bool even = true;
  for (std::size_t i = 0; i < windows.size(); ++i) {
    const std::int64_t extent =
        std::exchange(p.output[p.input.rank() - windows.size() + i], windows[i]);
    even = even && extent % windows[i] == 0;
    axes.push_back(
        {.size = extent / windows[i], .stride = extent / windows[i], .output = windows[i]});
  }
  p.window = even ? frontend::pool_attributes(axes, false)
                  : graph::resampling_attributes(graph::ResampleMode::Area,
                                                 std::vector<float>(windows.size()));
  if (backward) {
    p.lower(b, even ? Opcode::AvgPoolGrad : Opcode::ResampleGrad,
            {{"grad_output", b.shaped("grad_output", p.output)}}, {p.result(p.input.shape)});
  } else {
    p.lower(b, even ? Opcode::AvgPool : Opcode::Resample, {{"self", p.input}},
            {p.result(p.output)});
  }
}

void max_pool(CallBuilder& b) {
  // A CPU kernel counts pixels in floats. Refusing here leaves only this call to PyTorch.
  constexpr std::int64_t kMostPixels = std::int64_t{1} << 24U;
  const Pooling p = sliding(b);
  const TensorType image = with_rank(p.input, p.rank);
  require(b.on_cuda() || image.elements() / (image.shape[0] * image.shape[1]) <= kMostPixels,
          "its images have more than 2^24 pixels");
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

void average(CallBuilder& b) {
  const Pooling p = sliding(b);
  p.lower(b, Opcode::AvgPool, {{"self", p.input}}, {p.result(p.output)});
}

void average_backward(CallBuilder& b) {
  const Pooling p = sliding(b);
  p.lower(b, Opcode::AvgPoolGrad, {{"grad_output", b.shaped("grad_output", p.output)}},
          {p.result(p.input.shape)});
}

void adaptive_average(CallBuilder& b) {
  require(b.integers("output_size").size() == spatial_axes(b));
  adaptive(b, b.integers("output_size", spatial_axes(b), 1), false);
}

void adaptive_average_backward(CallBuilder& b) {
  const Dims shape = b.tensor("grad_output").shape;
  require(shape.size() > spatial_axes(b));
  adaptive(b, Dims(shape.end() - static_cast<std::ptrdiff_t>(spatial_axes(b)), shape.end()), true);
}

}  // namespace

void add_pooling_rules(Rules& rules) {
  for (const std::string pool : {"_pool2d", "_pool3d"}) {
    rules["aten.max" + pool + "_with_indices.default"] = max_pool;
    rules["aten.max" + pool + "_with_indices_backward.default"] = max_pool_backward;
    rules["aten.avg" + pool + ".default"] = average;
    rules["aten.avg" + pool + "_backward.default"] = average_backward;
    rules["aten._adaptive_avg" + pool + ".default"] = adaptive_average;
    rules["aten._adaptive_avg" + pool + "_backward.default"] = adaptive_average_backward;
  }
}

}  // namespace aoe::aten
