#include "frontend/aten/traced_graph/relative_view.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "frontend/aten/single_call/strides.h"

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

/// Adjacent axes that are contiguous with each other, and so act as one axis.
struct MergedAxis {
  std::int64_t size = 1;
  std::int64_t stride = 1;      ///< The stride in memory.
  std::int64_t step = 1;        ///< The stride among the base's elements, without gaps.
  std::int64_t last_index = 0;  ///< The largest index that the tensor reaches along this axis.
};

/// Returns the outermost axis first.
std::vector<MergedAxis> merge_axes(const graph::View& sorted) {
  std::vector<MergedAxis> merged;
  std::int64_t step = 1;
  for (std::size_t i = sorted.shape.size(); i-- > 0;) {
    if (merged.empty() || merged.back().stride * merged.back().size != sorted.strides[i]) {
      merged.push_back({1, sorted.strides[i], step});
    }
    merged.back().size *= sorted.shape[i];
    step *= sorted.shape[i];
  }
  std::ranges::reverse(merged);
  return merged;
}

}  // namespace

std::optional<RelativeView> relative_view(const LocatedTensor& base, const LocatedTensor& tensor) {
  const graph::TensorType& whole = base.type;
  if (tensor.type.dtype != whole.dtype || tensor.offset < base.offset || whole.elements() == 0) {
    return std::nullopt;
  }
  RelativeView relative{.view = {tensor.type.shape, graph::Dims(tensor.type.rank(), 0)}};
  const bool same = coincide(base, tensor);
  for (std::int64_t axis = 0; axis < std::ssize(whole.shape); ++axis) {
    if (whole.shape[axis] > 1 && (same || whole.strides[axis] > 0))
      relative.base_axes.push_back(axis);
  }
  if (same) {
    relative.view = graph::row_major(whole.shape);
    return relative;
  }
  std::ranges::stable_sort(relative.base_axes, std::greater<>(),
                           [&](std::int64_t axis) { return whole.strides[axis]; });

  std::vector<MergedAxis> merged =
      merge_axes(along_axes(whole.shape, whole.strides, relative.base_axes));
  bool exact = true;
  // Converts a distance in memory, which the tensor moves `times` times, to one in the base's
  // elements.
  const auto to_elements = [&](std::int64_t distance, std::int64_t times) {
    std::int64_t moved = 0;
    for (MergedAxis& group : merged) {
      const std::int64_t positions = std::min(distance / group.stride, group.size);
      distance -= positions * group.stride;
      group.last_index += positions * times;
      moved += positions * group.step;
      exact = exact && group.last_index < group.size;
    }
    exact = exact && distance == 0;
    return moved;
  };
  relative.view.offset = to_elements(tensor.offset - base.offset, 1);
  for (std::size_t axis = 0; axis < tensor.type.rank(); ++axis) {
    const std::int64_t size = tensor.type.shape[axis];
    if (size > 1) relative.view.strides[axis] = to_elements(tensor.type.strides[axis], size - 1);
  }
  return exact ? std::optional(relative) : std::nullopt;
}

graph::ValueId apply_view(graph::Graph& graph, graph::ValueId base, const RelativeView& relative) {
  const graph::View whole = graph::row_major(graph.type(base).shape);
  const graph::View sorted = along_axes(whole.shape, whole.strides, relative.base_axes);
  if (auto both = graph::compose(sorted, relative.view)) {
    return graph::view(graph, base, std::move(*both));
  }
  return graph::view(graph, graph::view(graph, base, sorted), relative.view);
}

std::optional<graph::View> view_in_layout(const graph::TensorType& base,
                                          const RelativeView& relative) {
  return graph::compose(along_axes(base.shape, base.strides, relative.base_axes), relative.view);
}

bool survives_any_layout(const graph::Dims& base, const RelativeView& relative) {
  // With every stride set to 1, no two axes can be merged.
  const graph::Dims apart(base.size(), 1);
  return graph::compose(along_axes(base, apart, relative.base_axes), relative.view).has_value();
}

bool coincide(const LocatedTensor& a, const LocatedTensor& b) {
  return a.offset == b.offset && a.type.dtype == b.type.dtype && same_layout(a.type, b.type);
}

bool cover_each_other(const LocatedTensor& a, const LocatedTensor& b) {
  return a.offset == b.offset && a.type.dtype == b.type.dtype && is_dense(a.type) &&
         is_dense(b.type) && a.type.elements() == b.type.elements();
}

}  // namespace aoe::aten
