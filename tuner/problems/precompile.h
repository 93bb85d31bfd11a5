// `--precompile_only`: filling the kernel cache from the bank, without timing anything.
#pragma once

#include "subgraph_dump/workload.h"
#include "support/environment.h"
#include "tuner/problems/workload_options.h"
#include "tuner/report/report.h"

namespace aoe::tuner {

/// Compiles the kernel that each subgraph would get at run time. Those with a record of their own
/// are reported as skipped, and the others as unreached. It needs no right to write to the bank.
/// `before_work` is as for `tune_workload`.
Report precompile(const dump::Workload& workload, const WorkloadOptions& options,
                  const support::Environment& environment, const Observer& observer,
                  const std::function<void()>& before_work = {});

}  // namespace aoe::tuner
