// The type that a subgraph computes in, for reports.
#pragma once

#include <string>

#include "graph/graph.h"

namespace aoe::graph {

/// For a heavy operator, the dtype of what it multiplies or pools: "float32", "bfloat16", or "int8"
/// for bytes of either sign. "int4_weights" and "int8_weights" multiply float32 by narrow weights.
/// For a chain, the dtype of its first float buffer, or else of its first output.
std::string arithmetic_dtype(const Subgraph& subgraph);

}  // namespace aoe::graph
