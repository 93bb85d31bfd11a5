// Which contractions can use instructions that multiply two pairs of bfloat16 in each float32 lane.
#pragma once

#include <array>
#include <optional>

#include "graph/graph.h"

namespace aoe::graph {

/// For each operand of a contraction, the summed axis whose terms can be taken two at a time: the
/// depth of a matmul, the channels of a group, or the batch of a weight gradient. Returns nothing
/// if its size is odd, or if the node is not a contraction.
std::optional<std::array<std::size_t, 2>> bfloat16_pair_axes(const Graph& graph, const Node& node);

}  // namespace aoe::graph
