// Max, average and Lp pooling, in any number of dimensions.
#include <algorithm>

#include "frontend/onnx/ops/quantized_operands.h"
#include "frontend/onnx/ops/window.h"
#include "frontend/onnx/refuse.h"
#include "graph/composites.h"

namespace aoe::onnx {
namespace {

/// Pools over two or three axes. `counted` is set for an average, and says whether padding counts
/// in the divisor.
std::vector<ValueId> pool_image(ModelBuilder& b, ValueId image, const std::vector<WindowAxis>& axes,
                                std::optional<bool> counted, bool indices = false) {
  const graph::Attributes attributes = frontend::pool_attributes(axes, counted);
  Dims shape{b.shape(image)[0], b.shape(image)[1]};
  for (const WindowAxis& axis : axes) shape.push_back(axis.output);
  std::vector types{graph::contiguous(shape)};
  if (indices) types.push_back(graph::contiguous(shape, DType::Int64));
  return b.graph.add(counted ? Opcode::AvgPool : Opcode::MaxPool, {image}, attributes, types);
}

/// Pools over any number of axes. Both kinds of pooling are separable, so where there are more than
/// three, the outer ones go one by one.
ValueId pooled(ModelBuilder& b, ValueId x, const Window& window, std::optional<bool> counted) {
  const std::size_t count = window.axes.size();
  if (count == 3) return pool_image(b, x, window.axes, counted).front();
  Dims shape = b.shape(x);
  const WindowAxis rows = count > 1 ? window.axes[count - 2] : WindowAxis{};
  const WindowAxis columns = window.axes.back();
  const std::size_t outer = std::max<std::size_t>(count, 2) - 2;
  x = b.reshape(x, {shape[0], product(shape, 1, 2 + outer), rows.input, columns.input});
  x = pool_image(b, x, {rows, columns}, counted).front();
  for (std::size_t i = outer; i < count; ++i) shape[2 + i] = window.axes[i].output;
  for (std::size_t i = 0; i < outer; ++i) {
    const std::int64_t width = product(shape, 3 + i);
    x = b.reshape(x, {shape[0], product(shape, 1, 2 + i), shape[2 + i], width});
    x = pool_image(b, x, {window.axes[i], {.input = width, .output = width}}, counted).front();
    shape[2 + i] = window.axes[i].output;
  }
  return b.reshape(x, shape);
}

void max_pool(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const Window window = pooling_window(op, op.builder.shape(op.input(0)));
  const DType dtype = b.dtype(op.input(0));
  require(graph::is_float(dtype) || graph::element_bytes(dtype) == 1,
          "it takes floats or 8-bit integers");
  const ValueId x = b.cast(op.input(0), DType::Float32);
  const bool by_columns = op.flag("storage_order");
  const auto greatest = [&](ValueId image) { return pooled(b, image, window, std::nullopt); };
  op.output(graph::is_byte(dtype) ? through_floats(b, op.input(0), greatest)
                                  : b.cast(greatest(x), dtype));
  if (!op.wants(1)) return;

  // AOE's indices count within one image, but ONNX's count through the whole tensor.
  if (window.axes.size() != 2) leave_to_host("kernels give its output Indices only in 2-D");
  const Dims shape = b.shape(x);
  const auto number = [&](std::int64_t value) { return b.number(static_cast<double>(value)); };
  ValueId index = pool_image(b, x, window.axes, std::nullopt, true).back();
  if (by_columns) {
    const ValueId column = b.map(Opcode::Fmod, {index, number(shape[3])});
    index = b.map(Opcode::Add, {b.map(Opcode::Mul, {column, number(shape[2])}),
                                b.map(Opcode::Div, {index, number(shape[3])})});
  }
  const ValueId image =
      b.reshape(b.positions(shape[0] * shape[1], 0, 1), {shape[0], shape[1], 1, 1});
  op.output(b.map(Opcode::Add, {index, b.map(Opcode::Mul, {image, number(shape[2] * shape[3])})}));
}

void average_pool(NodeContext& op) {
  const Window window = pooling_window(op, op.builder.shape(op.input(0)));
  const bool counted = op.flag("count_include_pad");
  for (const WindowAxis& s : window.axes) {
    const bool overhangs = (s.output - 1) * s.stride + s.span() > s.before + s.input + s.after;
    require(!counted || !overhangs || s.dilation == 1,
            "it combines dilations, ceil_mode and count_include_pad, on whose divisor ONNX's "
            "reference and ONNX Runtime disagree");
  }
  op.output(pooled(op.builder, op.float_input(0), window, counted));
}

using Pooling = std::function<ValueId(ValueId)>;

/// The Lp norm of what `sum` adds up.
ValueId lp_norm(NodeContext& op, const Pooling& sum) {
  ModelBuilder& b = op.builder;
  const auto p = static_cast<double>(op.integer("p", 2));
  require(p >= 1, "its p must be positive");
  const ValueId x = op.float_input(0);
  if (p == 2) return b.map(Opcode::Sqrt, {sum(b.map(Opcode::Mul, {x, x}))});
  const ValueId sizes = b.map(Opcode::Abs, {x});
  if (p == 1) return sum(sizes);
  return b.map(Opcode::Pow, {sum(b.map(Opcode::Pow, {sizes, b.number(p)})), b.number(1 / p)});
}

void lp_pool(NodeContext& op) {
  ModelBuilder& b = op.builder;
  Window window = pooling_window(op, b.shape(op.input(0)));
  double taps = 1;
  for (WindowAxis& s : window.axes) {
    // Count enough padding that every window has the same divisor, even one that overhangs.
    s.after = s.span() - 1;
    taps *= static_cast<double>(s.size);
  }
  op.output(lp_norm(op, [&](ValueId x) {
    return b.map(Opcode::Mul, {pooled(b, x, window, true), b.number(taps)});
  }));
}

void global_lp_pool(NodeContext& op) {
  const std::size_t rank = op.builder.rank(op.input(0));
  require(rank > 2, "its input has no image to pool");
  op.output(lp_norm(op, [&](ValueId x) { return graph::sum(op.graph, x, axis_range(2, rank)); }));
}

}  // namespace

void add_pooling_rules(Rules& rules) {
  rules["AveragePool"] = {average_pool};
  rules["GlobalLpPool"] = {global_lp_pool};
  rules["LpPool"] = {lp_pool};
  rules["MaxPool"] = {max_pool};
}

}  // namespace aoe::onnx
