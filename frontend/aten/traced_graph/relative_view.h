// Describes a tensor as a view of a base tensor in the same memory, independently of the base's
// strides. The planner is then free to change the layout of the base.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/view.h"

namespace aoe::aten {

/// A tensor, and where it lay in memory when it was traced.
struct LocatedTensor {
  std::size_t storage = 0;
  std::int64_t offset = 0;
  graph::TensorType type;
};

struct RelativeView {
  /// The axes of the base that are neither broadcast nor of size 1, in the order that `view` uses.
  graph::Dims base_axes;
  graph::View view;  ///< A view of the base, after it is permuted to `base_axes`.
};

/// Returns nothing if `tensor` is not a strided view of the elements of `base`.
std::optional<RelativeView> relative_view(const LocatedTensor& base, const LocatedTensor& tensor);
/// Adds the view nodes that turn the base's value into the tensor's.
graph::ValueId apply_view(graph::Graph& graph, graph::ValueId base, const RelativeView& relative);
/// The tensor's strides and offset if the base has this layout, or nothing if strides cannot
/// express that.
std::optional<graph::View> view_in_layout(const graph::TensorType& base,
                                          const RelativeView& relative);
/// Whether `view_in_layout` succeeds for every layout, because the view merges no axes of the base.
bool survives_any_layout(const graph::Dims& base, const RelativeView& relative);

/// Whether both have the same shape, and each element at the same address.
bool coincide(const LocatedTensor& a, const LocatedTensor& b);
/// Whether both are dense and occupy the same memory, in any shape and order.
bool cover_each_other(const LocatedTensor& a, const LocatedTensor& b);

}  // namespace aoe::aten
