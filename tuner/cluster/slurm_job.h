// The folder that `aoe submit` prepares for a Slurm array, and what the array's tasks leave in it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "subgraph_dump/workload.h"
#include "support/environment.h"
#include "tuner/problems/workload_options.h"

namespace aoe::tuner {

// The batch scripts in the job's folder.
inline constexpr const char* kTuneScriptName = "tune.sh";
inline constexpr const char* kMergeScriptName = "merge.sh";

struct SlurmRequest {
  std::filesystem::path input;    ///< The dump, or the problem file.
  std::filesystem::path folder;   ///< Empty: a new one in the working directory.
  std::filesystem::path program;  ///< The `aoe` that the nodes run.
  int shards = 1;
  bool on_device = false;     ///< The kernels run on a CUDA or OpenCL device.
  bool asks_for_gpu = false;  ///< The array's script has a line for one.
  /// The flags for each task, other than the input, the shard, the filter and the Python.
  std::vector<std::string> arguments;
};

struct SlurmJob {
  std::filesystem::path folder;  ///< Absolute.
  std::size_t subgraphs = 0;
  int shards = 1;   ///< At most one for each subgraph of a dump.
  int threads = 1;  ///< The cores of each task.
};

/// Fills a new folder with the scripts and with copies of all that the tasks read. A task may start
/// hours later, and must split the same input as the others.
SlurmJob prepare_slurm_job(const SlurmRequest& request, const dump::Workload& workload,
                           const WorkloadOptions& options, const support::Environment& environment);

/// The same for a user's problem, whose keys have that family. Its commands may use any file, so
/// nothing is copied, and the tasks read the problem where it is.
SlurmJob prepare_slurm_job(const SlurmRequest& request, const std::string& family,
                           const WorkloadOptions& options, const support::Environment& environment);

struct ShardResults {
  int shards = 0;
  std::vector<std::string> banks;   ///< The folders to merge.
  std::vector<std::string> faults;  ///< A sentence for each shard that did not finish.
};

/// Throws `std::invalid_argument` if `prepare_slurm_job` did not make the folder.
ShardResults read_shards(const std::filesystem::path& folder);

}  // namespace aoe::tuner
