// Saving a candidate that crashed, hung, was wrong or did not compile, and running it again.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "support/environment.h"
#include "target/chip.h"
#include "tuner/measure/runner.h"

namespace aoe::tuner {

inline constexpr std::size_t kMostFailedCandidates = 20;

struct FailedCandidate {
  graph::Subgraph subgraph;
  std::string tiling;
  std::string source;
  std::string soc_version;
  runtime::Threading threading;
  std::string compiler;
  std::string compiler_log;           ///< Its command line, and what it printed.
  std::string failure;                ///< "crash: the worker was killed by signal 11".
  std::optional<target::GpuApi> api;  ///< None for the CPU.
  double tolerance = 0;               ///< See `Candidate::tolerance`.
};

/// It is beside the kernel cache. Empty if there is no cache folder.
std::filesystem::path failed_candidates_folder(const support::Environment& environment);
/// One folder for each saved candidate, newest first.
std::vector<std::filesystem::path> list_failed_candidates(const std::filesystem::path& root);

/// Writes each file, given by name and text, into the folder under `root` that `identity` decides,
/// and returns that folder. `root` keeps only the newest `kMostFailedCandidates`. Empty if it
/// cannot be written, which is no reason to end the run.
std::filesystem::path save_failed_files(const std::filesystem::path& root,
                                        std::string_view identity,
                                        const std::map<std::string, std::string>& files);
std::filesystem::path save_failed_candidate(const std::filesystem::path& root,
                                            const FailedCandidate& failed);
/// Throws `std::invalid_argument`.
FailedCandidate read_failed_candidate(const std::filesystem::path& folder);

/// Compiles its source with the current compiler, and gives it a trial in a worker.
Measurement reproduce(const FailedCandidate& failed, const target::Chip& chip,
                      const toolchain::Command& worker, const support::Environment& environment);

}  // namespace aoe::tuner
