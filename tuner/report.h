// What a tuning run did, and the files that say so.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "search/strategy.h"
#include "subgraph_dump/workload.h"
#include "tuner/budget.h"

namespace aoe::tuner {

enum class Status : std::uint8_t { Added, Updated, Kept, Skipped, Unreached, Failed };

/// "added", "updated", "kept", "skipped", "unreached" or "failed".
std::string_view name_of(Status status);

/// A new best in a search.
struct Milestone {
  std::int64_t trial = 0;
  double run_s = 0;  ///< Since the run began.
  double best_us = 0;
};

struct SubgraphReport {
  std::string key;
  std::string op;
  std::string description;
  double calls = 0;
  double flops = 0;
  std::int64_t bytes = 0;  ///< Of its inputs and outputs.
  Status status = Status::Unreached;
  std::string reason;  ///< Why it is unreached or failed.

  std::optional<std::string_view> strategy;
  std::int64_t trials = 0;                       ///< In this run.
  std::map<std::string, std::int64_t> failures;  ///< Trials that failed, by kind.
  std::optional<Stop> stop;
  std::vector<Milestone> progress;
  bool cut_short = false;  ///< Its record's search was ended by a budget.

  std::string tiling;
  std::string source;  ///< The winner's, if it was asked for.
  /// From interleaved comparisons. `before_us` is the bank's incumbent, or else the default.
  std::optional<double> default_us;
  std::optional<double> before_us;
  std::optional<double> tuned_us;
  std::optional<double> roofline_us;
  /// From one race: the framework's kernel and ours, both called through the framework.
  std::optional<double> framework_us;
  std::optional<double> raced_us;
  std::optional<bool> beats_framework;
  /// The race was held on a busy machine, or earlier against another release than the dump's.
  bool verdict_in_doubt = false;

  /// The time that a step spends on it, with whichever kernel will run.
  [[nodiscard]] double step_us() const;
};

/// Where a run's time went.
struct Spent {
  double compile_s = 0;
  double timing_s = 0;     ///< Checking and timing trials.
  double finals_s = 0;     ///< Re-timing finalists.
  double reference_s = 0;  ///< Waiting for references, beyond what compiling hid.
  double search_s = 0;     ///< Proposing, learning and generating source.
  double race_s = 0;
  double bank_s = 0;
};

/// The part of a plain run that went to the subgraphs of the dump's model once it is converted.
struct InferenceReport {
  int threads = 1;
  double seconds = 0;
  std::vector<SubgraphReport> subgraphs;  ///< Costliest first.
};

struct Report {
  std::string name;  ///< Of what was tuned.
  std::string soc_version;
  std::filesystem::path bank;
  std::string compiler;
  std::string framework;
  std::string not_raced;  ///< Why no kernel could be raced against the framework's, if so.
  aten::Mode mode = aten::Mode::Eager;
  bool for_inference = false;  ///< `subgraphs` are those of the dump's model once it is converted.
  int threads = 1;
  int compile_jobs = 1;
  double seconds = 0;
  bool interrupted = false;
  std::optional<double> peak_gflops;
  Spent spent;
  std::vector<SubgraphReport> subgraphs;  ///< Costliest first.
  std::vector<dump::Untunable> untuned;
  std::vector<std::string> problems;  ///< With the input.
  /// Only `seconds`, above, includes it.
  std::optional<InferenceReport> inference;

  [[nodiscard]] std::int64_t count(Status status) const;
  [[nodiscard]] std::int64_t trials() const;
};

/// The text of `--report F.json`.
std::string to_json(const Report& report);
/// The text of `--report F.html`: one page, which needs no network.
std::string to_html(const Report& report);
/// The text of `aoe_result_opat_*.json`, in the shape that Ascend's tools write.
std::string to_ascend_json(const Report& report);

}  // namespace aoe::tuner
