// Finds the values in which a change of the last bit, or of the sign of a zero, can change a result
// by much more.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace aoe::graph::passes {

/// By `ValueId`: whether the value reaches an operator that jumps, such as a rounding to integers,
/// a comparison or a division by it. Paths through a sum do not count: a sum's order is up to its
/// kernel, so its last bit is not defined anyway.
std::vector<bool> find_values_before_jumps(const Graph& graph);

}  // namespace aoe::graph::passes
