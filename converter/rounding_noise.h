// Measures how far a quantised model's outputs move when some of its roundings go the other way.
//
// A float32 kernel and the float64 reference now and then round a value near a tie differently.
// That changes a byte by a whole step, which tips more roundings in each later layer. After a few
// layers the two differ by about the model's own quantisation noise, although both are right.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace aoe::converter {

/// For each output, whether it depends on a value that is quantised in each run.
std::vector<bool> outputs_after_quantizers(const graph::Graph& graph);

/// The same graph, in which each such value first moves at random by up to an eighth of a step.
/// That tips one rounding in 16, and none of a value that was already a whole number of steps.
graph::Graph with_tipped_roundings(const graph::Graph& graph, std::int64_t seed);

}  // namespace aoe::converter
