// The rig on the CPU.
#pragma once

#include <memory>

#include "graph/reference/reference.h"
#include "tuner/rig.h"

namespace aoe::tuner {

/// Calls take turns among copies of the buffers, so that they find them where a step would: out of
/// L2 unless the whole step fits there, and the weights in memory if the model outgrows L3.
std::unique_ptr<Rig> make_host_rig(const graph::Subgraph& subgraph, const graph::Inputs& inputs,
                                   const Surroundings& surroundings);

}  // namespace aoe::tuner
