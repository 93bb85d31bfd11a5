// `--job_type 1`: searches a model's choices of fusion and layout by timing the whole model.
#pragma once

#include <span>

#include "graph/model.h"
#include "support/environment.h"
#include "tuner/problems/workload_options.h"

namespace aoe::tuner {

/// Takes at most a third of the budget, and stores the choices in the bank, where planning finds
/// them. Kernels are timed with the tilings that the bank gives them now. Throws like
/// `tune_workload`.
void search_graphs(std::span<const graph::Model* const> models, int level, int threads,
                   const WorkloadOptions& options, const support::Environment& environment,
                   const Observer& observer);

}  // namespace aoe::tuner
