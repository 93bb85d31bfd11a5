// What a dump or a model gives the tuner to do.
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

/// The framework call that a subgraph stands in for. `python/aoe/_race.py` takes it.
struct Origin {
  /// The operator without overload or in-place mark, such as "add". Eager mode overrides only the
  /// operators that a banked verdict names, so this is the verdict's `framework_op`.
  std::string op;
  double op_calls = 0;  ///< Of `op` with any arguments, in one step.
  std::string call;     ///< A JSON object.
  std::size_t part = 0;
};

/// A distinct subgraph: no two of a workload have one key.
struct Task {
  graph::Subgraph subgraph;
  double calls = 0;  ///< In one step of one rank.
  /// The framework operators that it came from, such as "aten.addmm.default".
  std::vector<std::string> ops;
  /// None in graph mode, where no single call does the same work.
  std::optional<Origin> origin;
  /// Multiplies its share of the trials. A model at batch 1 is quick, but matters no less.
  double importance = 1;
};

/// Calls that stay with the framework, by operator and reason.
struct Untunable {
  std::string op;
  std::string reason;
  double calls = 0;
};

struct Workload {
  aten::Mode mode = aten::Mode::Eager;  ///< What it was cut for.
  int threads = 1;
  std::string device;     ///< Where its calls ran: "cpu", "cuda".
  std::string framework;  ///< PyTorch's release: "2.13.0+cpu".
  /// The bytes of the model's parameters; 0 if the dump does not say.
  std::int64_t parameter_bytes = 0;
  std::vector<Task> tasks;
  std::vector<Untunable> untunable;
  /// A message for each file that could not be used, which names the file and the cause.
  std::vector<std::string> problems;
  std::string soc_version;  ///< Of the chip that they ran on. Empty if unknown.
  /// Why its tasks have lost their origins, and so are not raced. Empty if they have not.
  std::string not_raced;
  std::vector<aten::Recording> recordings;  ///< Of the dump that it was read from.
  bool for_inference = false;               ///< It was made by `inference_workload`.
};

/// Reads the dump in `folder`, and cuts it for `mode`: by default the one it was made in.
/// Of a step that used CUDA it takes the calls that ran there, or with `cpu_calls` the others.
/// Throws `std::invalid_argument` if `folder` is empty or missing, or holds no usable file, and if
/// calls on CUDA are to be cut for graph mode.
/// `tasks` may be empty, and may hold subgraphs that no generator takes.
Workload read_workload(const std::filesystem::path& folder, std::optional<aten::Mode> mode = {},
                       bool cpu_calls = false);

/// The subgraphs that `atc` will make of the forward pass in a dump's workload, at the dump's batch
/// and at batch 1. A task's `calls` are those of one converted model. It has no tasks if no
/// recorded call applies a parameter to data, and lacks some if `stop` returned true.
Workload inference_workload(const Workload& training, const std::function<bool()>& stop = {});

/// Adds the pieces that a kernel computes in every run of the graph, `calls` times each. A piece
/// whose key the workload already has adds to that task's calls. `parameter_bytes` rises to the
/// bytes of the graph's constants.
void add_tasks(Workload& workload, const graph::Optimized& optimized, double calls = 1);

}  // namespace aoe::dump
