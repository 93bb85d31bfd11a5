// `aoe submit` tunes as a Slurm job array, and `aoe collect` merges what its tasks found.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "tools/cli/tune_command.h"

namespace aoe::cli {

struct SubmitFlags {
  TuneFlags tuning;
  /// The tuning flags that were given, by name, to be passed on to each task.
  std::vector<std::pair<std::string, std::string>> typed;
  int shards = 0;
  std::string job_path;
  bool dry_run = false;
  std::vector<std::string> sbatch_options;
};

// Both return the exit status.
int run_submit(const SubmitFlags& flags);
int run_collect(const std::filesystem::path& folder);

}  // namespace aoe::cli
