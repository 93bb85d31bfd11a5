#include "frontend/aten/sighting.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "frontend/aten/lowering/strides.h"

namespace aoe::aten {
namespace {

graph::View along_axes(const graph::Dims& shape, const graph::Dims& strides,
                       const graph::Dims& axes) {
  graph::View view;
  for (const std::int64_t axis : axes) {
    view.shape.push_back(shape[axis]);
    view.strides.push_back(strides[axis]);
  }
  return view;
}

/// Neighbouring axes that memory walks as one.
struct Stretch {
  std::int64_t size = 1;
  std::int64_t stride = 1;  ///< In memory.
  std::int64_t step = 1;    ///< Among the base's elements.
  std::int64_t reach = 0;   ///< The furthest position that the tensor takes along it.
};

/// The outermost first.
std::vector<Stretch> stretches_of(const graph::View& sorted) {
  std::vector<Stretch> stretches;
  std::int64_t step = 1;
  for (std::size_t i = sorted.shape.size(); i-- > 0;) {
    if (stretches.empty() || stretches.back().stride * stretches.back().size != sorted.strides[i]) {
      stretches.push_back({1, sorted.strides[i], step});
    }
    stretches.back().size *= sorted.shape[i];
    step *= sorted.shape[i];
  }
  std::ranges::reverse(stretches);
  return stretches;
}

}  // namespace

std::optional<Sighting> sight(const Located& base, const Located& tensor) {
  const graph::TensorType& whole = base.type;
  if (tensor.type.dtype != whole.dtype || tensor.offset < base.offset || whole.elements() == 0) {
    return std::nullopt;
  }
  Sighting sighting{.seen = {tensor.type.shape, graph::Dims(tensor.type.rank(), 0)}};
  const bool same = coincide(base, tensor);
  for (std::int64_t axis = 0; axis < std::ssize(whole.shape); ++axis) {
    if (whole.shape[axis] > 1 && (same || whole.strides[axis] > 0)) sighting.axes.push_back(axis);
  }
  if (same) {
    sighting.seen = graph::row_major(whole.shape);
    return sighting;
  }
  std::ranges::stable_sort(sighting.axes, std::greater<>(),
                           [&](std::int64_t axis) { return whole.strides[axis]; });

  std::vector<Stretch> stretches =
      stretches_of(along_axes(whole.shape, whole.strides, sighting.axes));
  bool exact = true;
  const auto steps = [&](std::int64_t distance, std::int64_t times) {
    std::int64_t moved = 0;
    for (Stretch& stretch : stretches) {
      const std::int64_t positions = std::min(distance / stretch.stride, stretch.size);
      distance -= positions * stretch.stride;
      stretch.reach += positions * times;
      moved += positions * stretch.step;
      exact = exact && stretch.reach < stretch.size;
    }
    exact = exact && distance == 0;
    return moved;
  };
  sighting.seen.offset = steps(tensor.offset - base.offset, 1);
  for (std::size_t axis = 0; axis < tensor.type.rank(); ++axis) {
    const std::int64_t size = tensor.type.shape[axis];
    if (size > 1) sighting.seen.strides[axis] = steps(tensor.type.strides[axis], size - 1);
  }
  return exact ? std::optional(sighting) : std::nullopt;
}

graph::ValueId look(graph::Graph& graph, graph::ValueId base, const Sighting& sighting) {
  const graph::View whole = graph::row_major(graph.type(base).shape);
  const graph::View sorted = along_axes(whole.shape, whole.strides, sighting.axes);
  if (auto both = graph::compose(sorted, sighting.seen)) {
    return graph::view(graph, base, std::move(*both));
  }
  return graph::view(graph, graph::view(graph, base, sorted), sighting.seen);
}

std::optional<graph::View> relaid(const graph::TensorType& base, const Sighting& sighting) {
  return graph::compose(along_axes(base.shape, base.strides, sighting.axes), sighting.seen);
}

bool survives_any_layout(const graph::Dims& base, const Sighting& sighting) {
  // With strides of 1, no two axes can be walked as one.
  const graph::Dims apart(base.size(), 1);
  return graph::compose(along_axes(base, apart, sighting.axes), sighting.seen).has_value();
}

bool coincide(const Located& a, const Located& b) {
  return a.offset == b.offset && a.type.dtype == b.type.dtype && same_layout(a.type, b.type);
}

bool cover_each_other(const Located& a, const Located& b) {
  return a.offset == b.offset && a.type.dtype == b.type.dtype && is_dense(a.type) &&
         is_dense(b.type) && a.type.elements() == b.type.elements();
}

}  // namespace aoe::aten
