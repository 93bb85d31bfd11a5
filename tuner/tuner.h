// Tuning a workload into the bank. To read this folder, start with tuner.cpp:
//
//   intake, shard, budget which subgraphs to work on, and which of them next
//   job, candidates       one subgraph's search
//   finals, comparison    what may replace a record
//   bench, worker, rig    measuring, in another process: host_rig on the CPU, device_rig on a GPU
//   incident              keeping a candidate that failed
//   racer                 the race against PyTorch, in a third
#pragma once

#include "subgraph_dump/workload.h"
#include "support/environment.h"
#include "tuner/options.h"
#include "tuner/report.h"

namespace aoe::tuner {

/// Winners are in the bank as soon as they are found. A subgraph's failure is in the report; a bad
/// bank or compiler, or a workload with nothing to tune, is `std::invalid_argument` before any
/// work. Until `before_work` is called, it only computes: it does not watch the budget or signals,
/// and has started no process and made no file that would need cleaning up.
Report tune(const dump::Workload& workload, const Options& options,
            const support::Environment& environment, const Observer& observer,
            const std::function<void()>& before_work = {});

}  // namespace aoe::tuner
