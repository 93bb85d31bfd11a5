#include "frontend/decompositions/layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/view.h"

namespace aoe::frontend {

ValueId repeat(GraphBuilder& b, ValueId x, const Dims& times, Repeat what) {
  Dims shape = b.shape(x);
  require(times.size() == shape.size(), "it needs one count for each axis");
  const graph::View whole = graph::row_major(shape);
  graph::View view;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const Repeat part : {Repeat::Whole, Repeat::Elements}) {
      const bool copies = part == what;
      const std::int64_t size = copies ? times[axis] : shape[axis];
      if (size == 1) continue;
      view.shape.push_back(size);
      view.strides.push_back(copies ? 0 : whole.strides[axis]);
    }
  }
  const ValueId spread = graph::view(b.graph, x, std::move(view));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] *= times[axis];
  return b.reshape(spread, shape);
}

ValueId pad(GraphBuilder& b, ValueId x, std::size_t axis, std::int64_t before, std::int64_t after,
            ValueId value) {
  const auto margin = [&](std::int64_t size) {
    Dims shape = b.shape(x);
    shape[axis] = size;
    return b.graph.add(Opcode::Copy, {value}, {}, {graph::contiguous(shape, b.dtype(x))}).front();
  };
  std::vector<ValueId> parts{x};
  if (before != 0) parts.insert(parts.begin(), margin(before));
  if (after != 0) parts.push_back(margin(after));
  return b.concat(std::move(parts), axis);
}

ValueId crop(GraphBuilder& b, ValueId x, std::size_t axis, std::int64_t before,
             std::int64_t after) {
  const std::int64_t first = std::max<std::int64_t>(-before, 0);
  const std::int64_t kept = b.shape(x)[axis] - first + std::min<std::int64_t>(after, 0);
  return graph::slice(b.graph, x, axis, first, std::max<std::int64_t>(kept, 0));
}

std::vector<ValueId> split(GraphBuilder& b, ValueId x, std::size_t axis, const Dims& sizes) {
  std::vector<ValueId> parts;
  const std::int64_t total = b.shape(x)[axis];
  std::int64_t first = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > total - first) break;
    parts.push_back(graph::slice(b.graph, x, axis, first, size));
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

ValueId squeeze(GraphBuilder& b, ValueId x, const Dims& axes) {
  const Dims old = b.shape(x);
  Dims shape;
  for (std::int64_t axis = 0; axis < std::ssize(old); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      shape.push_back(old[axis]);
    } else {
      require(old[axis] == 1, fmt::format("axis {} has size {}, not 1", axis, old[axis]));
    }
  }
  return b.reshape(x, shape);
}

ValueId unsqueeze(GraphBuilder& b, ValueId x, Dims axes) {
  Dims shape = b.shape(x);
  require(axes.size() <= graph::kMaxRank, "it adds too many axes");
  axes = wrap_axes(axes, shape.size() + axes.size());
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return b.reshape(x, shape);
}

}  // namespace aoe::frontend
