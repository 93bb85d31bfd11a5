// What the tuning loop did for one problem, and where its time went.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/budget.h"

namespace aoe::tuner {

enum class Status : std::uint8_t { Added, Updated, Kept, Skipped, Unreached, Failed };

/// "added", "updated", "kept", "skipped", "unreached" or "failed".
std::string_view name_of(Status status);

/// A new best time in a search.
struct Milestone {
  std::int64_t trial = 0;
  double run_s = 0;  ///< Since the run began.
  double best_us = 0;
};

/// One race. Both kernels were called through the framework.
struct RaceReport {
  double framework_us = 0;
  std::optional<double> our_us;  ///< Empty if our kernel could not run there.
  bool won = false;
  /// It was held on a busy machine, or against another release than the one that made the dump.
  bool in_doubt = false;
};

struct JobReport {
  std::string key;
  std::string op;
  std::string description;
  std::string dtype;
  double calls = 0;
  double flops = 0;
  std::int64_t bytes = 0;  ///< Of its inputs and outputs.
  Status status = Status::Unreached;
  std::string reason;  ///< Why it is unreached or failed.

  std::string strategy;                          ///< Empty if there was no search.
  std::int64_t trials = 0;                       ///< In this run.
  std::map<std::string, std::int64_t> failures;  ///< Trials that failed, by kind.
  std::optional<Stop> stop;
  std::vector<Milestone> milestones;
  bool cut_short = false;  ///< A budget ended its record's search.

  std::string tiling;
  std::string source;  ///< The winner's, if it was asked for.
  /// From finals. `before_us` is the time of the bank's incumbent, or else of the default.
  std::optional<double> default_us;
  std::optional<double> before_us;
  std::optional<double> tuned_us;
  std::optional<double> roofline_us;
  std::optional<RaceReport> race;

  /// The time that a step spends on it, with whichever kernel will run.
  [[nodiscard]] double step_us() const {
    if (!race) return calls * tuned_us.value_or(0);
    return calls * (race->won ? race->our_us.value_or(0) : race->framework_us);
  }
};

struct TimeSpent {
  double compile_s = 0;
  double timing_s = 0;     ///< Checking and timing trials.
  double finals_s = 0;     ///< Timing finalists again.
  double reference_s = 0;  ///< Waiting for reference results after compiling had finished.
  double search_s = 0;     ///< Proposing, learning and generating source.
  double race_s = 0;
  double bank_s = 0;
  double step_s = 0;  ///< Timing the whole step.
};

}  // namespace aoe::tuner
