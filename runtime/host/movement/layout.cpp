// Operators that cut, join, repeat and reorder tensors.
#include <algorithm>
#include <cstring>

#include "frontend/onnx/ops/shape_arithmetic.h"
#include "runtime/host/movement/copies.h"

namespace aoe::host {
namespace {

Compute slice(Node& node) {
  return [starts_list = node.list("starts", 1, 10), ends_list = node.list("ends", 2, 10),
          axes_list = node.list("axes", 3, 10)](const Call& call) {
    const Value& x = call.input(0);
    const Dims starts = starts_list.get(call);
    const Dims ends = ends_list.get(call);
    const std::optional<Dims> axes = axes_list.find(call);
    const Dims steps = call.has(4) ? call.integers(4) : Dims(starts.size(), 1);
    require(ends.size() == starts.size() && steps.size() == starts.size() &&
                (!axes || axes->size() == starts.size()),
            "its starts, ends, axes and steps differ in number");
    View view(x.shape);
    unsigned seen = 0;
    for (int64_t i = 0; i < std::ssize(starts); ++i) {
      const int64_t axis = wrap_axis(axes ? (*axes)[i] : i, x.shape.size());
      require((seen >> axis & 1U) == 0, "an axis is listed twice");
      seen |= 1U << axis;
      const auto [start, count, step] =
          onnx::slice_range(x.shape[axis], starts[i], ends[i], steps[i]);
      view.narrow(axis, start, count, step);
    }
    call.output(read_view(x, view, call.threading));
  };
}

Compute split(Node& node) {
  const int64_t count = std::ssize(node.definition.outputs);
  require(node.integer("num_outputs", count) == count,
          "its parts and its outputs differ in number");
  return [count, given = node.integer("axis", 0), list = node.list("split", 1, 13),
          opset = node.opset](const Call& call) {
    const Value& x = call.input(0);
    const int64_t axis = wrap_axis(given, x.shape.size());
    std::optional<Dims> sizes = list.find(call);
    if (!sizes) sizes = onnx::equal_parts(x.shape[axis], count, opset);
    require(std::ssize(*sizes) == count, "its parts and its outputs differ in number");
    std::vector<Value> parts = split_along(x, axis, *sizes, call.threading);
    for (std::size_t i = 0; i < parts.size(); ++i) call.output(std::move(parts[i]), i);
  };
}

Compute concat(Node& node) {
  return [axis = node.integer("axis")](const Call& call) {
    for (std::size_t i = 0; i == 0 || i < call.inputs.size(); ++i) std::ignore = call.input(i);
    call.output(concatenated(call.inputs, axis, call.threading));
  };
}

Compute transpose(Node& node) {
  return [order = node.list("perm", 0, INT64_MAX).attribute](const Call& call) {
    const Value& x = call.input(0);
    if (order) return call.output(transposed(x, *order, call.threading));
    Dims reversed = axis_range(0, x.shape.size());
    std::ranges::reverse(reversed);
    call.output(transposed(x, reversed, call.threading));
  };
}

void expand(const Call& call) {
  const Value& x = call.input(0);
  Dims shape = call.integers(1);
  check_shape(shape);
  broadcast_into(shape, x.shape);
  Dims strides(shape.size());
  int64_t stride = 1;
  for (std::size_t i = 1; i <= x.shape.size(); ++i) {
    const int64_t size = x.shape[x.shape.size() - i];
    strides[shape.size() - i] = size == 1 ? 0 : stride;
    stride *= size;
  }
  call.output(read_view(x, {std::move(shape), std::move(strides)}, call.threading));
}

void tile(const Call& call) {
  const Value& x = call.input(0);
  const Dims times = call.integers(1);
  require(times.size() == x.shape.size(), "it needs one count for each axis");
  const View whole(x.shape);
  View view({}, {});
  Dims shape = x.shape;
  for (std::size_t axis = 0; axis < times.size(); ++axis) {
    require(times[axis] >= 0 && !__builtin_mul_overflow(shape[axis], times[axis], &shape[axis]),
            "a count is negative or too large");
    view.shape.insert(view.shape.end(), {times[axis], x.shape[axis]});
    view.strides.insert(view.strides.end(), {0, whole.strides[axis]});
  }
  call.output(read_view(x, view, call.threading, std::move(shape)));
}

Value padded(const Value& x, const Dims& axes, const Dims& pads, std::string_view mode,
             const Value& value, runtime::Threading threading) {
  require(pads.size() == 2 * axes.size(), "it needs two pads for each axis");
  View kept(x.shape);
  Dims shape = x.shape;
  Dims lead(shape.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    const onnx::PaddedAxis s = onnx::padded_axis(shape[axis], pads[i], pads[axes.size() + i]);
    kept.narrow(axis, s.skipped, s.kept);
    shape[axis] = s.before + s.kept + s.after;
    lead[axis] = s.before;
  }
  check_shape(shape);
  Value y = read_view(x, kept, threading);
  if (y.shape == shape) return y;
  if (mode == "constant" || product(shape) == 0) {
    View inside(shape);
    for (const int64_t axis : axes) inside.narrow(axis, lead[axis], y.shape[axis]);
    Value whole = filled(value, std::move(shape));
    write_view(y, whole, inside, threading);
    return whole;
  }
  require(y.elements() > 0, "an empty axis can be padded only with a constant");
  for (int64_t axis = std::ssize(shape); axis-- > 0;) {
    const int64_t size = y.shape[axis];
    if (size == shape[axis]) continue;
    Dims indices(shape[axis]);
    for (int64_t i = -lead[axis]; int64_t& index : indices) {
      index = i >= 0 && i < size ? i : onnx::pad_source(mode, i, size);
      ++i;
    }
    y = take(y, axis, indices, threading);
  }
  return y;
}

Compute pad(Node& node) {
  const Value fallback = real_tensor({node.opset < 11 ? node.real("value", 0) : 0}, {}, kFloat);
  return [=, mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"}),
          pads = node.list("pads", 1, 11)](const Call& call) {
    const Value& x = call.input(0);
    const Dims axes =
        call.has(3) ? wrap_axes(call.integers(3), x.shape.size()) : axis_range(0, x.shape.size());
    const bool given = call.has(2) && call.input(2).elements() > 0;
    call.output(padded(x, axes, pads.get(call), mode,
                       cast(given ? call.input(2) : fallback, x.type), call.threading));
  };
}

Compute trilu(Node& node) {
  return [upper = node.flag("upper", true)](const Call& call) {
    const Value& x = call.input(0);
    require(x.shape.size() >= 2, "its input must have at least 2 axes");
    if (x.elements() == 0) return call.output(x);
    const int64_t rows = x.shape[x.shape.size() - 2];
    const int64_t columns = x.shape.back();
    const int64_t k = std::clamp(call.integer(1, 0), -rows, columns);
    const int64_t bytes = element_bytes(x.type);
    Value y = clone(x, call.threading);
    for (int64_t i = 0; i < x.elements() / columns; ++i) {
      const int64_t edge = std::clamp<int64_t>(i % rows + k + (upper ? 0 : 1), 0, columns);
      std::memset(y.data.get() + (i * columns + (upper ? 0 : edge)) * bytes, 0,
                  (upper ? edge : columns - edge) * bytes);
    }
    call.output(std::move(y));
  };
}

Compute reverse_sequence(Node& node) {
  const int64_t batch_axis = node.integer("batch_axis", 1);
  require((batch_axis == 0 || batch_axis == 1) && node.integer("time_axis", 0) == 1 - batch_axis,
          "its batch_axis and time_axis must be 0 and 1, in either order");
  return [=](const Call& call) {
    const Value& x = call.input(0);
    const Dims lengths = call.integers(1);
    require(x.shape.size() >= 2 && std::ssize(lengths) == x.shape[batch_axis],
            "it needs one length for each sequence");
    const int64_t steps = x.shape[1 - batch_axis];
    Dims sources = axis_range(0, x.shape[0] * x.shape[1]);
    for (int64_t batch = 0; batch < std::ssize(lengths); ++batch) {
      const int64_t length = lengths[batch];
      if (length < 0 || length > steps) refuse("the length {} is not from 0 to {}", length, steps);
      const auto at = [&](int64_t time) {
        return batch_axis == 0 ? batch * steps + time : time * x.shape[1] + batch;
      };
      for (int64_t time = 0; time < length; ++time) sources[at(time)] = at(length - 1 - time);
    }
    call.output(
        take(x, {1, std::ssize(sources), product(x.shape, 2)}, sources, x.shape, call.threading));
  };
}

}  // namespace

void add_layout_operators(Implementations& table) {
  table["Concat"] = concat;
  table["Expand"] = plain<expand>;
  table["Pad"] = pad;
  table["ReverseSequence"] = reverse_sequence;
  table["Slice"] = slice;
  table["Split"] = split;
  table["Tile"] = plain<tile>;
  table["Transpose"] = transpose;
  table["Trilu"] = trilu;
}

}  // namespace aoe::host
