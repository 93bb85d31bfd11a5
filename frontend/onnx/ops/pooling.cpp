// Max and average pooling, in any number of dimensions.
#include <algorithm>

#include "frontend/onnx/ops/window.h"

namespace aoe::onnx {
namespace {

Window pooling_window(Op& op) {
  Window window = read_window(op, op.draft.shape(op.input(0)), op.integers("kernel_shape"));
  slide_forward(window, op.flag("ceil_mode"));
  for (const Slide& s : window.axes) {
    require(std::max(s.before, s.after) < s.reach(), "its pads must be smaller than its window");
    require(s.dilation <= s.input || s.size == 1, "its dilation steps over its whole input");
  }
  return window;
}

/// `counted` is given for an average: whether padding counts in the divisor.
std::vector<ValueId> pool_plane(Draft& d, ValueId image, const Slide& rows, const Slide& columns,
                                std::optional<bool> counted, bool indices = false) {
  graph::Attributes attributes = window_attributes(rows, columns);
  attributes["size"] = Dims{rows.size, columns.size};
  if (counted) {
    attributes["counted"] =
        *counted ? Dims{rows.before, columns.before, rows.after, columns.after} : Dims(4, 0);
  }
  const Dims shape{d.shape(image)[0], d.shape(image)[1], rows.output, columns.output};
  std::vector types{graph::contiguous(shape)};
  if (indices) types.push_back(graph::contiguous(shape, DType::Int64));
  return d.graph.add(counted ? Opcode::AvgPool : Opcode::MaxPool, {image}, attributes, types);
}

/// Both poolings can be done one axis after the other.
ValueId pooled(Draft& d, ValueId x, const Window& window, std::optional<bool> counted) {
  const std::size_t count = window.axes.size();
  Dims shape = d.shape(x);
  const Slide rows = count > 1 ? window.axes[count - 2] : Slide{};
  const Slide columns = window.axes.back();
  const std::size_t deep = std::max<std::size_t>(count, 2) - 2;
  x = d.reshape(x, {shape[0], product(shape, 1, 2 + deep), rows.input, columns.input});
  x = pool_plane(d, x, rows, columns, counted).front();
  for (std::size_t i = deep; i < count; ++i) shape[2 + i] = window.axes[i].output;
  for (std::size_t i = 0; i < deep; ++i) {
    const std::int64_t width = product(shape, 3 + i);
    x = d.reshape(x, {shape[0], product(shape, 1, 2 + i), shape[2 + i], width});
    x = pool_plane(d, x, window.axes[i], {.input = width, .output = width}, counted).front();
    shape[2 + i] = window.axes[i].output;
  }
  return d.reshape(x, shape);
}

void max_pool(Op& op) {
  Draft& d = op.draft;
  const Window window = pooling_window(op);
  const DType dtype = d.dtype(op.input(0));
  require(graph::is_float(dtype) || graph::element_bytes(dtype) == 1,
          "it takes floats or 8-bit integers");
  const ValueId x = d.cast(op.input(0), DType::Float32);
  const bool by_columns = op.flag("storage_order");
  op.output(d.cast(pooled(d, x, window, std::nullopt), dtype));
  if (!op.wants(1)) return;

  // Ours count within an image, and ONNX's through the whole tensor.
  require(window.axes.size() == 2, "its output Indices is supported only in 2-D");
  const Dims shape = d.shape(x);
  const auto number = [&](std::int64_t value) { return d.number(static_cast<double>(value)); };
  ValueId place = pool_plane(d, x, window.axes[0], window.axes[1], std::nullopt, true).back();
  if (by_columns) {
    const ValueId column = d.map(Opcode::Fmod, {place, number(shape[3])});
    place = d.map(Opcode::Add, {d.map(Opcode::Mul, {column, number(shape[2])}),
                                d.map(Opcode::Div, {place, number(shape[3])})});
  }
  const ValueId image =
      d.reshape(d.positions(shape[0] * shape[1], 0, 1), {shape[0], shape[1], 1, 1});
  op.output(d.map(Opcode::Add, {place, d.map(Opcode::Mul, {image, number(shape[2] * shape[3])})}));
}

void average_pool(Op& op) {
  const Window window = pooling_window(op);
  const bool counted = op.flag("count_include_pad");
  for (const Slide& s : window.axes) {
    const bool overhangs = (s.output - 1) * s.stride + s.reach() > s.before + s.input + s.after;
    require(!counted || !overhangs || s.dilation == 1,
            "it combines dilations, ceil_mode and count_include_pad, on whose divisor ONNX's "
            "reference and ONNX Runtime disagree");
  }
  op.output(pooled(op.draft, op.float_input(0), window, counted));
}

}  // namespace

void add_pooling_rules(Rules& rules) {
  rules["AveragePool"] = {average_pool};
  rules["MaxPool"] = {max_pool};
}

}  // namespace aoe::onnx
