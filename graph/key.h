// The identity of a subgraph, under which the bank stores its records, and its name for people.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"
#include "support/key.h"

namespace aoe::graph {

/// The key's family names the heavy operator with its dtype and attributes, or the operators of a
/// chain. A key depends only on what the subgraph computes: not on names, in-place updates, the
/// values of run-time scalars or the strides of size-1 axes. Subgraphs with the same key generate
/// the same source, and take their buffers in the same order.
support::Key make_key(const Subgraph& subgraph, int threads);

/// Rewrites each mean from `sum / n`, as it is computed, to `sum · (1 / n)`, as stored keys have
/// it. The result is only for hashing. It cannot collide with a graph that computes something else:
/// front ends have float32 constants, so their product matches only where it equals the quotient.
Graph with_means_as_products(Graph graph);

/// Names the fields in which two variants of one family and sizes differ, for messages:
/// "thread count", "layout and epilogue".
std::string differing_fields(std::string_view a, std::string_view b);

/// The subgraph's operators, for reports: "conv", "matmul+add+relu".
std::string op_name(const Subgraph& subgraph);
/// Its operators and shapes, for messages: "conv 8x64x56x56 * 64x64x3x3".
std::string describe(const Subgraph& subgraph);

}  // namespace aoe::graph
