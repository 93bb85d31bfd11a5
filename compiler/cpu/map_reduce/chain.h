// A chain of pointwise operators and reductions, analysed into loops and passes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/analysis/chain.h"
#include "graph/graph.h"

namespace aoe::kernels::map_reduce {

/// One bit for each axis of a `Chain`.
using AxisSet = std::uint32_t;

/// One sweep over the swept axes.
struct Pass {
  std::vector<graph::ValueId> reductions;
  /// Only the last pass has outputs, so one that overwrites an input comes after every read of it.
  std::vector<graph::ValueId> outputs;
  /// Costly values that a later pass would compute again.
  std::vector<graph::ValueId> reused;
  /// The operands of the reductions, and the outputs.
  std::vector<graph::ValueId> targets;
  /// Roughly, the instructions for one vector.
  std::int64_t cost = 0;
};

/// A kernel holds some axes still while it sweeps the others, once for each pass. The reduced axes
/// are the swept ones; a chain with none sweeps one axis of its choice. Vectors lie along the last
/// axis, which may be of either kind.
struct Chain {
  Chain(graph::Subgraph subgraph, std::int64_t vector_lanes);

  /// The elements that one register covers along an axis.
  [[nodiscard]] std::int64_t unit(std::size_t axis) const {
    return axis + 1 == axes.size() ? lanes : 1;
  }
  /// The registers that cover an axis.
  [[nodiscard]] std::int64_t units(std::size_t axis) const {
    return (axes[axis].extent + unit(axis) - 1) / unit(axis);
  }
  [[nodiscard]] std::int64_t units(const std::vector<std::size_t>& some) const;
  [[nodiscard]] bool sweeps_vectors() const { return swept.back() + 1 == axes.size(); }
  [[nodiscard]] bool reduces() const { return !passes.front().reductions.empty(); }
  /// Whether its axes are just a matrix's, and it sweeps down the columns.
  [[nodiscard]] bool sweeps_columns() const {
    return axes.size() == 3 && swept == std::vector<std::size_t>{1};
  }
  /// Null for an input.
  [[nodiscard]] const graph::Node* producer(graph::ValueId id) const;
  /// A reduction over size-1 axes alone is not one, but a copy.
  [[nodiscard]] bool is_reduction(graph::ValueId id) const;
  [[nodiscard]] bool is_sum(graph::ValueId reduction) const;
  [[nodiscard]] double identity(graph::ValueId reduction) const;
  /// The last values on the way to `targets` that do not change along `loops`.
  [[nodiscard]] std::vector<graph::ValueId> invariants(std::span<const graph::ValueId> targets,
                                                       AxisSet loops) const;

  graph::Subgraph graph;
  std::int64_t lanes;
  std::vector<graph::ChainAxis> axes;
  /// Both outermost first, and never empty.
  std::vector<std::size_t> held;
  std::vector<std::size_t> swept;
  /// By `ValueId`: the axes along which it changes.
  std::vector<AxisSet> varies;
  std::vector<Pass> passes;
  /// The outputs that have the shape of a reduction's result.
  std::vector<graph::ValueId> held_outputs;
};

AxisSet axis_set(const std::vector<std::size_t>& axes);

}  // namespace aoe::kernels::map_reduce
