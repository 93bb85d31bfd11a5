// What the user asks of the tuning loop, and how the loop reports its progress.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "support/deadline.h"
#include "support/signals.h"

namespace aoe::tuner {

/// The limit on a run that has no time budget.
inline constexpr double kLongestRunS = 600;

struct LoopOptions {
  /// One of `search::strategy_names`, for all problems. If it is empty, each has its own.
  std::string strategy;
  /// False: time the defaults of the problems that the bank lacks, and write nothing to it.
  bool tuning = true;
  /// Without it, the run goes on until its gains stop, for at most `kLongestRunS`.
  std::optional<double> time_budget_s;
  std::optional<std::int64_t> max_trials;  ///< For each problem.
  std::uint64_t seed = 0;
  /// The run is a small part of another's budget. It skips every problem that has a record, and a
  /// search that it cuts short is stored as interrupted, so that the next run resumes it.
  bool provisional = false;
  const support::Interruption* interruption = nullptr;
  support::Clock clock = support::now_s;
  double started_s = clock();  ///< When the budget began to run.

  /// The moment `seconds` after the start. An interruption cancels it.
  [[nodiscard]] support::Deadline deadline(double seconds) const {
    return {started_s + seconds, interruption != nullptr ? &interruption->stop : nullptr, clock};
  }
  [[nodiscard]] bool interrupted() const { return interruption != nullptr && interruption->stop; }
};

enum class Level : std::uint8_t { Debug, Info, Warning };

struct RunProgress {
  double elapsed_s = 0;
  double left_s = 0;         ///< An upper bound.
  std::size_t reached = 0;   ///< The problems that have been measured so far.
  std::size_t problems = 0;  ///< Those that the run has to search.
  std::int64_t trials = 0;
  std::string activity;
};

struct Observer {
  std::function<void(Level, const std::string&)> log = [](Level, const std::string&) {};
  std::function<void(const RunProgress&)> progress = [](const RunProgress&) {};
};

}  // namespace aoe::tuner
