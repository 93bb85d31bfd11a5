// `aoe --dump_path`, `--model` and `--problem`: tunes a dump, a model or a user's kernel.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "converter/model_flags.h"
#include "support/deadline.h"
#include "tools/cli/devices.h"

namespace aoe::cli {

/// The flags that name a user's problem, as they were typed.
struct ProblemFlags {
  std::optional<std::string> file, sizes, soc_version;
};

/// The flags as they were typed. `run_tune` checks them, so that each error can say what is
/// accepted.
struct TuneFlags {
  using Flag = std::optional<std::string>;
  Flag dump_path, consumer, job_type, auto_tune_mode, time_budget, max_trials, seed, threads,
      tune_ops_file, max_device_memory, progress_bar, log, python, shard;
  std::vector<std::string> reports;
  bool precompile_only = false;
  DeviceFlags device;
  converter::ModelFlags model;
  Flag graph_kernel_flags;
  ProblemFlags problem;

  std::string program;  ///< The path by which `aoe` was called.
  double started_s = support::now_s();
};

/// Returns the exit status.
int run_tune(const TuneFlags& flags);

}  // namespace aoe::cli
