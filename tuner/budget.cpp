#include "tuner/budget.h"

#include <algorithm>
#include <array>

#include "graph/analysis/cost.h"

namespace aoe::tuner {

namespace {

/// Far below its roofline, a kernel shows only that the roofline was measured too high.
double roofline_s(const Standing& standing) {
  const bool credible = standing.roofline_s < (standing.heavy ? 1.1 : 1.3) * standing.best_s;
  return credible ? standing.roofline_s : 0.8 * standing.best_s;
}

}  // namespace

std::string_view name_of(Stop stop) {
  constexpr std::array kNames{"roofline",   "stalled", "exhausted",
                              "max_trials", "budget",  "interrupted"};
  return kNames.at(static_cast<std::size_t>(stop));
}

double estimate_s(const graph::Subgraph& subgraph, const kernels::Target& target) {
  const auto [flops_per_s, bytes_per_s] = kernels::typical_rates(target);
  return 1e-6 + graph::flops(subgraph) / flops_per_s +
         static_cast<double>(graph::buffer_bytes(subgraph)) / bytes_per_s;
}

double first_gain_s(const Standing& standing) {
  // A race of another shape is only a hint, so one that was lost still leaves some hope.
  return standing.calls * standing.best_s * std::max(standing.likely_lead.value_or(2) - 1, 0.1);
}

double headroom_s(const Standing& standing) {
  // The step runs whichever kernel is faster, so a gain counts only from the framework's time on;
  // and the further behind ours is, the less likely it is ever to get there.
  const double in_use_s = std::min(standing.best_s, standing.framework_s.value_or(standing.best_s));
  const double within_reach = in_use_s / standing.best_s;
  // Tilings seldom gain more than a third. A roofline that is further off, such as Winograd's
  // without its transforms, mostly shows work that no tiling removes.
  const double gap_s = std::max(in_use_s - roofline_s(standing), 0.02 * in_use_s);
  const double beyond_s = std::max(gap_s - in_use_s / 3, 0.0);
  return standing.calls * (gap_s - 0.9 * beyond_s) * within_reach;
}

double priority(const Standing& standing) {
  // Returns diminish with every trial, and faster with those that found nothing.
  const auto effort = static_cast<double>(2 + standing.trials + 2 * standing.trials_since_gain);
  const double cost = effort * standing.trial_cost_s;
  if (standing.trials == 0 && standing.likely_lead) return first_gain_s(standing) / cost;
  // A light kernel's space holds little beyond its default.
  return headroom_s(standing) * (standing.heavy ? 1 : 0.4) / cost;
}

std::optional<Stop> reason_to_stop(const Standing& standing, double step_s,
                                   std::optional<std::int64_t> max_trials) {
  if (max_trials && standing.trials >= *max_trials) return Stop::MaxTrials;
  const bool at_roofline = roofline_s(standing) > 0.96 * standing.best_s;
  // The peak and the kernel are timed at different moments, between which a shared host drifts by
  // more than that margin. Where a few percent would show in the step, the search must stall too.
  const bool dominant = standing.heavy && standing.calls * standing.best_s > 0.1 * step_s;
  if (at_roofline && !dominant) return Stop::Roofline;
  if (max_trials) return std::nullopt;

  const double share = headroom_s(standing) / step_s;
  std::int64_t patience = standing.heavy ? 64 : 20;
  if (share < 0.005) patience /= 2;
  if (share < 0.0005) patience /= 3;
  if (standing.trials_since_gain < patience) return std::nullopt;
  return at_roofline ? Stop::Roofline : Stop::Stalled;
}

}  // namespace aoe::tuner
