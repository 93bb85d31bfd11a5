#include "tuner/budget.h"

#include <algorithm>
#include <array>

namespace aoe::tuner {
namespace {

/// A kernel that is much faster than its roofline shows that the roofline was measured wrongly.
double credible_roofline_s(const SearchProgress& progress) {
  const bool credible = progress.roofline_s < (progress.heavy ? 1.1 : 1.3) * progress.best_s;
  return credible ? progress.roofline_s : 0.8 * progress.best_s;
}

}  // namespace

std::string_view name_of(Stop stop) {
  constexpr std::array kNames{"roofline",   "stalled", "exhausted",
                              "max_trials", "budget",  "interrupted"};
  return kNames.at(static_cast<std::size_t>(stop));
}

double first_gain_s(const SearchProgress& progress) {
  // `likely_speedup` comes from another shape, so expect a gain of 10% even if that one lost.
  return progress.calls * progress.best_s * std::max(progress.likely_speedup.value_or(2) - 1, 0.1);
}

double headroom_s(const SearchProgress& progress) {
  // The step runs the faster of the two kernels, so a gain counts only below the framework's time.
  // The further behind ours is, the less likely it is to get there.
  const double in_use_s = std::min(progress.best_s, progress.framework_s.value_or(progress.best_s));
  const double chance = in_use_s / progress.best_s;
  // Tuning seldom gains more than a third. A roofline that is further away, such as Winograd's,
  // which leaves out the transforms, mostly reflects work that no tiling removes.
  const double gap_s = std::max(in_use_s - credible_roofline_s(progress), 0.02 * in_use_s);
  const double unlikely_s = std::max(gap_s - in_use_s / 3, 0.0);
  return progress.calls * (gap_s - 0.9 * unlikely_s) * chance;
}

double priority(const SearchProgress& progress) {
  // Returns diminish with every trial, and faster with those that found nothing.
  const auto effort = static_cast<double>(2 + progress.trials + 2 * progress.trials_since_gain);
  const double cost = effort * progress.trial_cost_s;
  if (progress.trials == 0 && progress.likely_speedup) return first_gain_s(progress) / cost;
  // The tilings of a light problem are seldom much faster than its default.
  return headroom_s(progress) * (progress.heavy ? 1 : 0.4) / cost;
}

std::optional<Stop> reason_to_stop(const SearchProgress& progress, double step_s,
                                   std::optional<std::int64_t> max_trials) {
  if (max_trials && progress.trials >= *max_trials) return Stop::MaxTrials;
  const bool at_roofline = credible_roofline_s(progress) > 0.96 * progress.best_s;
  // The roofline and the kernel are timed at different moments, and a shared host drifts by more
  // than 4% between them. So a problem that dominates the step goes on until it also stalls.
  const bool dominant = progress.heavy && progress.calls * progress.best_s > 0.1 * step_s;
  if (at_roofline && !dominant) return Stop::Roofline;
  if (max_trials) return std::nullopt;

  const double share = headroom_s(progress) / step_s;
  std::int64_t patience = progress.heavy ? 64 : 20;
  if (share < 0.005) patience /= 2;
  if (share < 0.0005) patience /= 3;
  if (progress.trials_since_gain < patience) return std::nullopt;
  return at_roofline ? Stop::Roofline : Stop::Stalled;
}

}  // namespace aoe::tuner
