// What a run gives the code that builds its models as a whole.
#pragma once

#include <span>

#include "bank/location.h"
#include "target/memory.h"
#include "tuner/problems/workload_options.h"
#include "tuner/step/model_runner.h"

namespace aoe::tuner {

struct StepSetting {
  const dump::Workload& workload;
  const compiler::Target& target;
  const bank::Location& location;
  const WorkloadOptions& options;
  const support::Environment& environment;

  [[nodiscard]] ModelRunner runner_for(const WholeModel& model,
                                       const support::Deadline& deadline) const {
    return {model, target, options.pool, environment, deadline};
  }
  /// A guess, for one program of each model, if their kernels are in the cache.
  [[nodiscard]] double build_cost_s(std::span<const WholeModel> models) const {
    double seconds = 0.004 * static_cast<double>(workload.tasks.size());
    for (const WholeModel& model : models) {
      seconds += 0.01 + 0.2e-3 * static_cast<double>(model.nodes) +
                 static_cast<double>(workload.parameter_bytes) / 0.5e9;
    }
    return seconds;
  }
  /// Each program has its own packed copy of the weights.
  [[nodiscard]] bool fits_in_memory(std::int64_t programs) const {
    return (programs + 1) * workload.parameter_bytes < target::usable_memory() / 2;
  }
};

}  // namespace aoe::tuner
