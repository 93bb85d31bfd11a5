// A problem file: a user's own kernel and its space, in the T1 format of Kernel Tuner and KTT.
//
//   configuration_space.h  its sizes, knobs and conditions
//   kernel.h               T1's way to give the kernel. `Commands` below is AOE's other way.
//   expression.h           the Python expressions in all of those
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "frontend/t1/configuration_space.h"
#include "frontend/t1/kernel.h"
#include "support/key.h"

namespace aoe::t1 {

struct TimeUnit {
  const char* name = "milliseconds";
  const char* symbol = "ms";
  double seconds = 1e-3;
};
inline constexpr std::array<TimeUnit, 4> kTimeUnits{{{"nanoseconds", "ns", 1e-9},
                                                     {"microseconds", "us", 1e-6},
                                                     {"milliseconds", "ms", 1e-3},
                                                     {"seconds", "s", 1}}};

/// The templates read the knobs, the sizes, and then `out`.
struct Commands {
  std::vector<TextTemplate> build;  ///< May be empty.
  std::vector<TextTemplate> run;
  std::vector<TextTemplate> outputs;
  std::optional<std::string> time_pattern;
  TimeUnit time_unit;
  Tolerance tolerance;
};

/// What the file asks of a run. A flag overrides each.
struct RunSettings {
  std::string strategy;     ///< One of `search::strategy_names`, or empty.
  bool exhaustive = false;  ///< Try every tiling.
  std::optional<double> time_budget_s;
  std::optional<std::int64_t> max_trials;
  std::optional<double> share_of_space;  ///< Another limit on the trials.
  std::optional<std::string> log_level;  ///< As `--log` spells it.
  std::filesystem::path results_file;    ///< For T4 results. May be empty.
  TimeUnit time_unit;                    ///< Of T4 results.
};

struct ProblemFile {
  std::filesystem::path path;  ///< Absolute.
  std::string name;
  ConfigurationSpace space;
  /// It has exactly one of these two.
  std::optional<Commands> commands;
  std::optional<Kernel> kernel;
  std::optional<double> timeout_s;  ///< Of one run.
  RunSettings settings;

  /// The files that are in the key, and a digest of them and of the commands or the kernel's
  /// fields.
  std::vector<std::filesystem::path> sources;
  std::string digest;
  /// One for each field that changes no measurement, and that AOE cannot follow.
  std::vector<std::string> warnings;

  /// "blur N=4096"
  [[nodiscard]] std::string description() const;
  /// The space is not in it, so records outlive an edit of that. An edit of a source gives another
  /// variant of the same family, so its search starts from the earlier winners.
  [[nodiscard]] support::Key key(std::optional<int> threads) const;
};

/// `sizes` override the file's. Runs nothing. Throws `std::invalid_argument`, naming the file and
/// the field.
ProblemFile read_problem_file(const std::filesystem::path& path, const Sizes& sizes = {});

}  // namespace aoe::t1
