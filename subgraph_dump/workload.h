// The subgraphs that a dump or a model gives the tuner.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "frontend/aten/recording.h"
#include "graph/graph.h"
#include "graph/optimize.h"

namespace aoe::dump {

/// A subgraph to tune. The tasks of a workload all have different keys.
struct Task {
  graph::Subgraph subgraph;
  double calls = 0;  ///< How often it runs in one step of one rank.
  /// The ATen operators that it came from, such as "aten.addmm.default".
  std::vector<std::string> ops;
  /// Empty in graph mode, where no single call does the same work.
  std::optional<aten::Origin> origin;
  /// Multiplies the task's share of the trials. A model at batch 1 takes little time, but matters
  /// as much.
  double importance = 1;
};

/// Calls that are left to PyTorch, grouped by operator and reason.
struct Untunable {
  std::string op;
  std::string reason;
  double calls = 0;
};

struct Workload {
  aten::Mode mode = aten::Mode::Eager;  ///< The mode that the calls were cut for.
  int threads = 1;
  std::string device;     ///< Where its calls ran: "cpu", "cuda".
  std::string framework;  ///< PyTorch's release: "2.13.0+cpu".
  /// The bytes of the model's parameters; 0 if the dump does not say.
  std::int64_t parameter_bytes = 0;
  std::vector<Task> tasks;
  std::vector<Untunable> untunable;
  /// A message for each file or step that could not be used, with the cause.
  std::vector<std::string> input_errors;
  std::string soc_version;  ///< The chip that the calls ran on. Empty if unknown.
  /// Set if the tasks' origins were removed so that they are not raced, and says why.
  std::string not_raced;
  std::vector<aten::Recording> recordings;  ///< From the dump that it was read from.
  bool for_inference = false;               ///< It was made by `inference_workload`.
};

/// Adds the bank's choices to the options of one of a step's graphs. `threads` is the dump's.
using ChoiceLookup =
    std::function<graph::OptimizeOptions(const graph::Graph&, graph::OptimizeOptions, int threads)>;

/// Reads the dump in `folder`, and cuts it into subgraphs for `mode`, which defaults to the mode
/// that it was recorded in. If the step used CUDA, this takes the CUDA calls, or the other calls if
/// `cpu_calls` is set. The result may have no tasks, or subgraphs that no generator supports.
/// Throws `std::invalid_argument` if `folder` is empty or missing or has no usable file, or if CUDA
/// calls are to be cut for graph mode.
Workload read_workload(const std::filesystem::path& folder, std::optional<aten::Mode> mode = {},
                       bool cpu_calls = false, const ChoiceLookup& with_choices = {});

/// Predicts the subgraphs that `atc` will make from the dump's forward pass, at the dump's batch
/// size and at 1. A task's `calls` count one run of one converted model. There are no tasks if no
/// recorded call applies a parameter to data, and some are missing if `stop` returned true.
Workload inference_workload(const Workload& training, const std::function<bool()>& stop = {});

/// Adds a task for each piece that a kernel computes in every run of the graph, counted `calls`
/// times. If the workload already has a piece's key, that task's calls increase instead. Also
/// raises `parameter_bytes` to the size of the graph's constants.
void add_tasks(Workload& workload, const graph::Optimized& optimized, double calls = 1);

}  // namespace aoe::dump
