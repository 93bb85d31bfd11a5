// The identity of a subgraph: the one function behind every bank lookup.
#pragma once

#include <string>

#include "graph/graph.h"
#include "support/key.h"

namespace aoe::graph {

/// The family is the heavy operator with its dtype and attributes, or the chain of a map-reduce.
/// A key depends on meaning alone: not on names, in-place updates, run-time scalars or the strides
/// of size-1 axes. Subgraphs with one key generate one source, with buffers in one order.
support::Key make_key(const Subgraph& subgraph, int threads);

/// What it computes, for reports: "conv", "matmul+add+relu".
std::string op_name(const Subgraph& subgraph);
/// A short line for people: "conv 8x64x56x56 * 64x64x3x3".
std::string describe(const Subgraph& subgraph);

}  // namespace aoe::graph
