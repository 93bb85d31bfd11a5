// Reshapes, transposes, slices and broadcasts, which are all one operator: `view`.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// Maps the index `i` to position `offset + Σ i · strides` of a flat sequence. That sequence is
/// either memory, or the elements of a value in row-major order, whatever its layout. Size-1 axes
/// have stride 0.
struct View {
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;
  bool operator==(const View&) const = default;
};

/// The single view that equals `outer` applied to the result of `inner`, if strides can express it.
std::optional<View> compose(const View& inner, const View& outer);
/// What `mapping`, a view of a value of `shape`, makes of an operand that broadcasts to that shape.
/// The result has size 1 along the axes on which it does not vary.
std::optional<View> operand_view(const Dims& operand, const Dims& shape, const View& mapping);
/// The identity view of that shape.
View row_major(const Dims& shape);
/// The view that a `view` node applies.
View view_of(const Graph& graph, const Node& node);
/// If the view visits each of the positions 0 to `elements` − 1 exactly once, returns its axes from
/// the largest stride to the smallest.
std::optional<Dims> dense_order(const View& view, std::int64_t elements);

// Each of these adds a node, unless the node would change nothing. They throw like `Graph::add`.
ValueId view(Graph& graph, ValueId x, View mapping);
ValueId reshape(Graph& graph, ValueId x, const Dims& shape);
/// Axis `i` of the result is axis `axes[i]` of `x`.
ValueId permute(Graph& graph, ValueId x, const Dims& axes);
/// Swaps the last two axes.
ValueId transpose(Graph& graph, ValueId x);
/// `step` is positive.
ValueId slice(Graph& graph, ValueId x, std::size_t axis, std::int64_t first, std::int64_t count,
              std::int64_t step = 1);
/// Broadcasts by NumPy's rule, so `shape` may have more axes.
ValueId expand(Graph& graph, ValueId x, const Dims& shape);
ValueId concat(Graph& graph, std::vector<ValueId> parts, std::size_t axis);

}  // namespace aoe::graph
