// What a tuning run did, and the report files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "subgraph_dump/workload.h"
#include "tuner/report/job_report.h"
#include "tuner/report/precision_report.h"

namespace aoe::tuner {

/// The part of a run that tuned the subgraphs which `atc` will make from the dump's model.
struct InferenceReport {
  int threads = 1;
  double seconds = 0;
  std::vector<JobReport> subgraphs;  ///< Costliest first.
};

/// A dump's whole step, or a whole model, timed in turns before and after tuning.
struct StepReport {
  double before_ms = 0;  ///< On PyTorch for a dump, and with the default tilings for a model.
  double after_ms = 0;
  bool busy = false;  ///< Other programs were using the cores, so these are the fastest rounds.
  std::vector<std::string> left_out;  ///< The operators that could not be run.
  std::string note;                   ///< What was changed in the bank because of the times.

  [[nodiscard]] double gain() const { return before_ms / after_ms; }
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
  bool of_problem = false;     ///< `subgraphs` has one row, for a user's own kernel.
  int threads = 1;
  int compile_jobs = 1;
  double seconds = 0;
  bool interrupted = false;
  std::optional<double> peak_gflops;
  TimeSpent spent;
  std::optional<StepReport> step;
  std::string not_timed;  ///< Why there is no `step`. Empty if the run was not meant to time one.
  std::vector<JobReport> subgraphs;  ///< Costliest first.
  std::vector<dump::Untunable> untuned;
  std::vector<std::string> input_errors;  ///< One for each file that could not be used.
  PrecisionReport precision;
  /// Of the fields above, only `seconds` includes this part.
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
