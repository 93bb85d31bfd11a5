// Recognises a separable block: a depthwise convolution fused with the 1×1 convolution before it,
// after it, or both.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace aoe::graph {

/// Each part is one convolution and its epilogue, with the whole subgraph's value ids.
struct Separable {
  std::optional<Subgraph> before;
  Subgraph depthwise;
  std::optional<Subgraph> after;
};

bool is_depthwise(const Graph& graph, const Node& node);
/// An ungrouped 1×1 convolution of stride 1.
bool is_1x1_conv(const Graph& graph, const Node& node);

/// Splits a separable block into its parts. Returns nothing unless every value is float32, the
/// weights are constant, the images are channels-last with no gap between rows, and every epilogue
/// but the last reads only per-channel operands.
std::optional<Separable> as_separable(const Graph& graph);

}  // namespace aoe::graph
