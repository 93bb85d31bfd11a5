// `--job_type 1`: searches the choices that span kernels, by timing the whole model.
#pragma once

#include <span>

#include "support/environment.h"
#include "tuner/problems/workload_options.h"

namespace aoe::tuner {

/// Takes at most a third of the budget, and stores the choices in the bank, where planning finds
/// them. Kernels are timed with the tilings that the bank gives them now. Returns whether any
/// choice has changed. Throws like `tune_workload`.
bool search_graphs(std::span<const WholeModel> models, int threads, const WorkloadOptions& options,
                   const support::Environment& environment, const Observer& observer);

}  // namespace aoe::tuner
