// Questions about the values of a subgraph that CPU and GPU families both ask.
#pragma once

#include <vector>

#include "graph/formula.h"
#include "graph/graph.h"

namespace aoe::compiler::analysis {

/// The node that computes the value, or null for an input.
const graph::Node* producer_of(const graph::Graph& graph, graph::ValueId id);
/// Whether the value is the result of a reduction. One over size-1 axes only is a copy instead.
bool is_reduction(const graph::Graph& graph, graph::ValueId id);
/// For each value of a chain, the number of passes over the data that must end before it is known.
/// A reduction needs one more than its operand.
std::vector<std::size_t> reduction_levels(const graph::Graph& chain);

bool is_comparison(const graph::Formula& formula);

}  // namespace aoe::compiler::analysis
