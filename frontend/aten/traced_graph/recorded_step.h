// Turns a recorded step into the graphs that `torch.compile` would make of it.
#pragma once

#include <functional>

#include "frontend/aten/traced_graph/changing_shapes.h"
#include "frontend/aten/traced_graph/partition.h"

namespace aoe::aten {

/// Partitions each compiled graph of the step, and passes it to `done`. If the step has none, each
/// run of calls in one phase becomes a graph, which uses buckets if any of its calls is `changing`.
void partition_step(const Step& step, const ChangingCalls& changing, const RegionPlanner& planner,
                    const std::function<void(const TracedGraph&, const Partition&)>& done);

}  // namespace aoe::aten
