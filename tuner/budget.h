// Which search gets the next trials, and when a search ends.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace aoe::tuner {

/// How far one problem's search has come. Times are those of one call.
struct SearchProgress {
  double calls = 0;
  double best_s = 0;
  double roofline_s = 0;
  std::optional<double> framework_s;
  /// The framework's time divided by ours, in a banked race of a similar shape.
  std::optional<double> likely_speedup;
  bool heavy = false;
  std::int64_t trials = 0;
  std::int64_t trials_since_gain = 0;
  double trial_cost_s = 0.1;  ///< The budget that one trial takes, compiling included.
};

/// Why a search ended.
enum class Stop : std::uint8_t { Roofline, Stalled, Exhausted, MaxTrials, Budget, Interrupted };

/// "roofline", "stalled", "exhausted", "max_trials", "budget" or "interrupted".
std::string_view name_of(Stop stop);

/// The time that a step is expected to save when our first kernel replaces the framework's.
/// Without `likely_speedup`, it assumes a speedup of 2.
double first_gain_s(const SearchProgress& progress);
/// The time that a step could still save through this search: its calls, times the distance from
/// the best time to the roofline.
double headroom_s(const SearchProgress& progress);
/// The gain to expect from one second of trials.
double priority(const SearchProgress& progress);
/// Whether a search should end before the budget does. With `max_trials`, a stall does not end it.
std::optional<Stop> reason_to_stop(const SearchProgress& progress, double step_s,
                                   std::optional<std::int64_t> max_trials);

}  // namespace aoe::tuner
