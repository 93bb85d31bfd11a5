// Rewrites a graph for a batch size of 1.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace aoe::aten {

/// Follows the batch axis, which is `axis` in the inputs, through every reshape and transpose. Only
/// the shapes of the result are meaningful: a constant that spans the batch becomes a new constant.
/// Returns nothing if an operator mixes samples, which shows that this axis is not the batch.
std::optional<graph::Graph> for_one_sample(const graph::Graph& graph, std::int64_t batch,
                                           std::size_t axis);

}  // namespace aoe::aten
