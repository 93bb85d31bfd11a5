// Sorts a workload into what a run will work on, and what it cannot or should not.
#pragma once

#include <vector>

#include "compiler/kernels.h"
#include "subgraph_dump/workload.h"
#include "support/environment.h"
#include "tuner/options.h"

namespace aoe::tuner {

struct Intake {
  kernels::Target target;
  std::vector<const dump::Task*> tasks;  ///< Costliest first. Only a shard's may be empty.
  std::vector<dump::Untunable> untuned;
};

/// Throws `std::invalid_argument`, with the reasons, if nothing is left to tune.
Intake take_in(const dump::Workload& workload, const Options& options,
               const support::Environment& environment, const Observer& observer);

}  // namespace aoe::tuner
