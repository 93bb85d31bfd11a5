// The harness on the CPU.
#pragma once

#include <memory>

#include "graph/reference/reference.h"
#include "tuner/measure/harness.h"

namespace aoe::tuner {

/// Calls rotate through copies of the buffers, so that the data is where it would be in a real
/// step: not in L2 unless the whole step fits there, and weights not in L3 unless the model fits
/// there.
std::unique_ptr<Harness> make_cpu_harness(const graph::Subgraph& subgraph,
                                          const graph::Inputs& inputs,
                                          const RunConditions& conditions);

}  // namespace aoe::tuner
