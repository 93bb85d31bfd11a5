// The work in a subgraph, for rooflines and memory limits.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace aoe::graph {

/// Floating-point operations of the textbook algorithm.
double flops(const Subgraph& subgraph);
/// The bytes of its inputs and outputs.
std::int64_t buffer_bytes(const Subgraph& subgraph);

}  // namespace aoe::graph
