// Finds the values where a change in the last bit, or in the sign of a zero, can cause a much
// larger change in a result.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace aoe::graph::passes {

/// For each value, whether it reaches a discontinuity, such as a rounding to integers, a comparison
/// or a division by it. Paths through a sum do not count: each kernel chooses the order of its
/// sums, so their last bit is not defined anyway.
std::vector<bool> find_values_feeding_discontinuities(const Graph& graph);

}  // namespace aoe::graph::passes
