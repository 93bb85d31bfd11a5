// Submits a prepared job to Slurm: the tuning array, and a dependent job that merges its banks.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tuner/cluster/slurm_job.h"

namespace aoe::tuner {

/// Throws `std::invalid_argument` for an option that would change the array.
void check_sbatch_options(const std::vector<std::string>& options);

/// Whether the options, or sbatch's variables, say which GPUs a job gets.
bool chooses_gpus(const std::vector<std::string>& options);

struct SbatchOutput {
  std::function<void(const std::string&)> line;    ///< One line for the user, with no line feed.
  std::function<void(const std::string&)> errors;  ///< What sbatch wrote to its standard error.
};

/// Returns whether sbatch succeeded. With `--wait` among the options, that means the merge did.
bool submit_slurm_job(const std::filesystem::path& sbatch, const SlurmJob& job,
                      const std::vector<std::string>& options, const SbatchOutput& output);

}  // namespace aoe::tuner
