// Keeping a candidate that crashed, hung, was wrong or did not compile, and running it again.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "support/environment.h"
#include "target/chip.h"
#include "tuner/bench.h"

namespace aoe::tuner {

inline constexpr std::size_t kMostIncidents = 20;

struct Incident {
  graph::Subgraph subgraph;
  std::string tiling;
  std::string source;
  std::string soc_version;
  runtime::Threading threading;
  std::string compiler;
  std::string compiler_log;           ///< Its command line, and what it printed.
  std::string failure;                ///< "crash: the worker was killed by signal 11".
  std::optional<target::GpuApi> api;  ///< None for the CPU.
  double tolerance = 0;               ///< The source's.
};

/// Beside the kernel cache. Empty if that has no place.
std::filesystem::path incidents_folder(const support::Environment& environment);
/// The incidents' own folders, newest first.
std::vector<std::filesystem::path> list_incidents(const std::filesystem::path& root);

/// Returns its folder under `root`, which keeps only the newest `kMostIncidents`. Empty if it
/// cannot be written: that must not cost the run.
std::filesystem::path keep_incident(const std::filesystem::path& root, const Incident& incident);
/// Throws `std::invalid_argument`.
Incident read_incident(const std::filesystem::path& folder);

/// Compiles its source with today's compiler, and gives it a trial in a worker.
Measurement reproduce(const Incident& incident, const target::Chip& chip,
                      const toolchain::Command& worker, const support::Environment& environment);

}  // namespace aoe::tuner
