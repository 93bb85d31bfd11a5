// Partitions a traced graph into regions that AOE runs, between the calls that are left to PyTorch.
// `torch.compile` and the tuning of a dump both use this, so their keys agree.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/aten/traced_graph/bound_call.h"
#include "graph/optimize.h"

namespace aoe::aten {

/// Calls that run as one program.
struct Region {
  graph::Graph graph;
  graph::OptimizeOptions options;
  std::vector<std::size_t> inputs;   ///< The storage of each input that is not a scalar.
  std::vector<float> scalars;        ///< The value of each scalar input.
  std::vector<std::size_t> outputs;  ///< The storage of each output.
  LoweredOperators lowered_operators;
};

/// Optimises a region, and returns the resulting types of its outputs.
using RegionPlanner = std::function<std::vector<graph::TensorType>(const Region&)>;

struct Partition {
  /// Calls that either PyTorch or AOE runs without interruption.
  struct Turn {
    std::vector<std::size_t> events;
    /// The `outputs` and `inputs` of the turn's region. Both are empty if PyTorch runs the turn.
    /// Regions are in the order in which the planner received them.
    std::vector<std::size_t> outputs;
    std::vector<std::size_t> inputs;
  };

  std::vector<Turn> turns;
  /// The reason for each event that is left to PyTorch.
  std::map<std::size_t, std::string> refusals;
  /// The tensor to allocate for each storage that a region creates. It has the traced layout if
  /// PyTorch reads it.
  std::map<std::size_t, graph::TensorType> allocations;
  std::set<std::size_t> free_layouts;  ///< The allocated storages whose layout the planner chose.
  /// For each output of the graph, its place in an allocated storage, if it lies in one.
  std::vector<std::optional<graph::View>> outputs;
};

Partition partition_graph(const TracedGraph& traced, const RegionPlanner& planner,
                          const Veto& veto = {});

}  // namespace aoe::aten
