#include "frontend/onnx/ops/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "graph/view.h"

namespace aoe::onnx {

std::pair<ValueId, ValueId> mask_positions(Draft& d, std::int64_t rows, std::int64_t columns,
                                           std::size_t rank, bool among_floats) {
  constexpr std::int64_t kExactInFloat32 = std::int64_t{1} << 24;
  if (graph::contiguous({rows, columns}).elements() <= kMaxStoredMask) {
    return {d.positions(rows, rank - 2, rank), d.positions(columns, rank - 1, rank)};
  }
  const DType dtype =
      among_floats && rows + columns <= kExactInFloat32 ? DType::Float32 : DType::Int64;
  return {d.unstored_positions(rows, rank - 2, rank, dtype),
          d.unstored_positions(columns, rank - 1, rank, dtype)};
}

ValueId repeated(Draft& d, ValueId x, const Dims& times, Repeat what) {
  Dims shape = d.shape(x);
  require(times.size() == shape.size(), "it needs one count for each axis");
  const graph::View whole = graph::row_major(shape);
  graph::View seen;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const Repeat part : {Repeat::Whole, Repeat::Elements}) {
      const bool copies = part == what;
      const std::int64_t size = copies ? times[axis] : shape[axis];
      if (size == 1) continue;
      seen.shape.push_back(size);
      seen.strides.push_back(copies ? 0 : whole.strides[axis]);
    }
  }
  const ValueId spread = graph::view(d.graph, x, std::move(seen));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] *= times[axis];
  return d.reshape(spread, shape);
}

ValueId padded(Draft& d, ValueId x, std::size_t axis, std::int64_t before, std::int64_t after,
               ValueId value) {
  const auto margin = [&](std::int64_t size) {
    Dims shape = d.shape(x);
    shape[axis] = size;
    return d.graph.add(Opcode::Copy, {value}, {}, {graph::contiguous(shape, d.dtype(x))}).front();
  };
  return d.concat({margin(before), x, margin(after)}, axis);
}

std::vector<ValueId> split(Draft& d, ValueId x, std::size_t axis, const Dims& sizes) {
  std::vector<ValueId> parts;
  const std::int64_t total = d.shape(x)[axis];
  std::int64_t first = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > total - first) break;
    parts.push_back(graph::slice(d.graph, x, axis, first, size));
    first += size;
  }
  require(parts.size() == sizes.size() && first == total,
          fmt::format("its parts do not add up to the axis's size of {}", total));
  return parts;
}

Dims chunks(std::int64_t total, std::int64_t length) {
  constexpr std::int64_t kMaxParts = 65536;
  require(length > 0, "its parts must not be empty");
  require(total / length <= kMaxParts, fmt::format("it makes more than {} parts", kMaxParts));
  Dims sizes(total / length, length);
  if (total % length > 0) sizes.push_back(total % length);
  return sizes;
}

ValueId without_axes(Draft& d, ValueId x, const Dims& axes) {
  const Dims old = d.shape(x);
  Dims shape;
  for (std::int64_t axis = 0; axis < std::ssize(old); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      shape.push_back(old[axis]);
    } else {
      require(old[axis] == 1, fmt::format("axis {} has size {}, not 1", axis, old[axis]));
    }
  }
  return d.reshape(x, shape);
}

ValueId with_axes(Draft& d, ValueId x, Dims axes) {
  Dims shape = d.shape(x);
  require(axes.size() <= graph::kMaxRank, "it adds too many axes");
  axes = axes_of(axes, shape.size() + axes.size());
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return d.reshape(x, shape);
}

}  // namespace aoe::onnx
