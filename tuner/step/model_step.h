// Times whole models, and judges their kernels' finalists inside them.
#pragma once

#include <memory>

#include "bank/location.h"
#include "compiler/generator.h"
#include "subgraph_dump/workload.h"
#include "support/environment.h"
#include "tuner/problems/workload_options.h"
#include "tuner/step/whole_step.h"

namespace aoe::tuner {

/// For `options.models`, whose times are added up. The arguments must outlive it.
///
/// Where the budget allows, each subgraph's runners-up first get a turn inside the model, and one
/// that is faster there replaces the record. If the model is then slower than its untuned
/// conversion, its records go back to their default tilings.
std::unique_ptr<WholeStep> make_model_step(const dump::Workload& workload,
                                           const compiler::Target& target,
                                           const bank::Location& location,
                                           const WorkloadOptions& options,
                                           const support::Environment& environment);

}  // namespace aoe::tuner
