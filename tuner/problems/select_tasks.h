// Sorts a workload into the subgraphs that a run will tune, and those that it cannot or should not.
#pragma once

#include <optional>
#include <vector>

#include "bank/location.h"
#include "compiler/generator.h"
#include "subgraph_dump/workload.h"
#include "support/environment.h"
#include "tuner/problems/workload_options.h"
#include "tuner/report/report.h"

namespace aoe::tuner {

struct TaskSelection {
  compiler::Target target;
  std::vector<const dump::Task*> tasks;  ///< Costliest first. It is empty only for some shards.
  std::vector<dump::Untunable> untuned;
};

/// Throws `std::invalid_argument`, with the reasons, if nothing is left to tune.
TaskSelection select_tasks(const dump::Workload& workload, const WorkloadOptions& options,
                           const support::Environment& environment, const Observer& observer);

/// The part of a run's report that is known before it starts.
Report report_on(const dump::Workload& workload, const TaskSelection& selected,
                 const bank::Location& location);

/// The kind of device that the dump ran on: none for the CPU. Throws `std::invalid_argument` if AOE
/// does not target it.
std::optional<target::GpuApi> dumped_device(const dump::Workload& workload);
/// Prepares a dump for tuning on a device of kind `api`. If the dump ran on another kind, nothing
/// can be raced, so its tasks lose their framework calls.
void retarget(dump::Workload& workload, std::optional<target::GpuApi> api);

}  // namespace aoe::tuner
