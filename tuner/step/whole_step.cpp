#include "tuner/step/whole_step.h"

#include <algorithm>

#include "tuner/measure/statistics.h"

namespace aoe::tuner {

bool StepRounds::busy() const { return contention > kBusyRaceContention; }

StepReport StepRounds::report() const {
  if (busy()) return {std::ranges::min(before_ms), std::ranges::min(after_ms), true};
  // This is the ratio that `lost` judges by. It is less noisy than that of two medians.
  return {median(before_ms), median(before_ms) * time_ratio(after_ms, before_ms)};
}

bool StepRounds::lost() const {
  constexpr double kLeastMs = 2;
  const double allowed = before_ms.size() < 5 ? 1.03 : 1.01;
  const double ratio = time_ratio(after_ms, before_ms) + penalty_ms / median(before_ms);
  return !busy() && median(before_ms) > kLeastMs && ratio > allowed;
}

double step_rounds_s(double round_s, const LoopOptions& options) {
  const double budget_s = options.time_budget_s.value_or(kLongestRunS);
  const double least_s = 2 * round_s < 0.1 * budget_s ? 2 * round_s : round_s;
  return std::max(least_s, std::min({0.03 * budget_s, 0.1 + 20 * round_s, 10.0}));
}

}  // namespace aoe::tuner
