// A recorded step as the graphs that `torch.compile` makes of it.
#pragma once

#include <functional>

#include "frontend/aten/changes.h"
#include "frontend/aten/dataflow.h"

namespace aoe::aten {

/// Schedules the step's compiled graphs. Where it has none, each run of calls in one phase stands
/// for a graph, with buckets if any of them is `changing`. `done` is shown each graph with its
/// schedule.
void schedule_step(const Step& step, const ChangingCalls& changing, const Planner& planner,
                   const std::function<void(const Traced&, const Schedule&)>& done);

}  // namespace aoe::aten
