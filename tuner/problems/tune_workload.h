// Tunes the subgraphs of a dump or a model into the bank.
#pragma once

#include <functional>

#include "subgraph_dump/workload.h"
#include "support/environment.h"
#include "tuner/problems/workload_options.h"
#include "tuner/report/report.h"

namespace aoe::tuner {

/// A bad bank or compiler, or a workload with nothing to tune, throws `std::invalid_argument`
/// before any tuning. Until `before_work` is called, this only computes: it does not watch the
/// budget or signals, and it has started no process and made no file that would need cleaning up.
Report tune_workload(const dump::Workload& workload, const WorkloadOptions& options,
                     const support::Environment& environment, const Observer& observer,
                     const std::function<void()>& before_work = {});

}  // namespace aoe::tuner
