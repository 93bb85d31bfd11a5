// Where the next trials go, and when a search has had enough.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "compiler/kernels.h"
#include "graph/graph.h"

namespace aoe::tuner {

/// How a search stands. Times are of one call.
struct Standing {
  double calls = 0;
  double best_s = 0;
  double roofline_s = 0;
  std::optional<double> framework_s;
  /// The framework's time ÷ ours, in the bank's race of a shape like this one.
  std::optional<double> likely_lead;
  bool heavy = false;
  std::int64_t trials = 0;
  std::int64_t trials_since_gain = 0;
  double trial_cost_s = 0.1;  ///< Of the budget, compiling included.
};

/// Why a search ended.
enum class Stop : std::uint8_t { Roofline, Stalled, Exhausted, MaxTrials, Budget, Interrupted };

/// "roofline", "stalled", "exhausted", "max_trials", "budget" or "interrupted".
std::string_view name_of(Stop stop);

/// A guess at a call's time from its work alone. It orders subgraphs, and is never reported.
double estimate_s(const graph::Subgraph& subgraph, const kernels::Target& target);

/// What a step should gain from a first kernel in place of the framework's. Without a likely lead,
/// that is in proportion to the subgraph's cost.
double first_gain_s(const Standing& standing);
/// What a step could still gain from this search: calls × time × distance from the roofline.
double headroom_s(const Standing& standing);
/// The gain to expect from a second of trials.
double priority(const Standing& standing);
/// Whether a search should end of its own accord. Given `max_trials`, a stall does not end it.
std::optional<Stop> reason_to_stop(const Standing& standing, double step_s,
                                   std::optional<std::int64_t> max_trials);

}  // namespace aoe::tuner
