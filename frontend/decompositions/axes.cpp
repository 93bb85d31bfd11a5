#include "frontend/decompositions/axes.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <stdexcept>
#include <string>

#include "graph/shapes.h"

namespace aoe::frontend {

void require(bool holds, std::string_view reason) {
  if (!holds) throw std::invalid_argument(std::string(reason));
}

std::int64_t wrap_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) {
    throw std::invalid_argument(fmt::format("axis {} is out of range for rank {}", axis, rank));
  }
  return axis < 0 ? axis + count : axis;
}

Dims wrap_axes(Dims axes, std::size_t rank) {
  for (std::int64_t& axis : axes) axis = wrap_axis(axis, rank);
  require(std::set(axes.begin(), axes.end()).size() == axes.size(), "an axis is listed twice");
  return axes;
}

Dims axis_range(std::size_t first, std::size_t last) {
  Dims axes(std::max(first, last) - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::int64_t product(const Dims& shape, std::size_t first, std::size_t last) {
  std::int64_t count = 1;
  for (std::size_t axis = first; axis < std::min(last, shape.size()); ++axis) count *= shape[axis];
  return count;
}

Dims shape_along(std::int64_t size, std::size_t axis, std::size_t rank) {
  Dims shape(rank, 1);
  shape.at(axis) = size;
  return shape;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  const std::size_t rank = std::max(a.size(), b.size());
  const auto with_rank = [&](Dims shape) {
    shape.insert(shape.begin(), rank - shape.size(), 1);
    return shape;
  };
  if (auto both = graph::broadcast(with_rank(a), with_rank(b))) return *std::move(both);
  throw std::invalid_argument(fmt::format("the shapes {} and {} do not broadcast",
                                          graph::shape_text(a), graph::shape_text(b)));
}

}  // namespace aoe::frontend
