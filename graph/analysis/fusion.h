// The fusion rules: which graphs a single kernel can compute.
#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"

namespace aoe::graph {

/// Why one kernel cannot compute the graph, or nothing if the graph is a subgraph. The rules are:
///
///  - A heavy operator reads only inputs and constants. If it `takes_epilogue`, pointwise nodes may
///    follow that keep its result's shape and give floats, and there is one output. Otherwise its
///    results are the outputs.
///  - Only a separable convolution (`separable.h`) has several heavy operators.
///  - The values of a chain broadcast to one shape, its domain. All its reductions take the domain
///    to the same smaller shape, and each output has one of those two shapes.
///  - A chain that needs int64 (`integers.h`) is not vectorised, so it may not contain float nodes
///    that could run without int64. A reduction in it must be its last node and its only output.
std::optional<std::string> why_not_subgraph(const Graph& graph);

/// Whether pointwise operators can be fused after this node.
bool takes_epilogue(const Node& node);
/// Whether `node` may be part of the epilogue of `heavy`: it is pointwise, and keeps the shape. It
/// must give floats, or bytes if `heavy` reads bytes.
bool fits_epilogue(const Graph& graph, const Node& heavy, const Node& node);

}  // namespace aoe::graph
