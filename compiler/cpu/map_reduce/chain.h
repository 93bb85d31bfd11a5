// A chain of pointwise operators and reductions, analysed into loops and passes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/analysis/dataflow.h"
#include "compiler/cpu/sizes.h"
#include "graph/analysis/chain.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::map_reduce {

/// One bit for each axis of a `Chain`.
using AxisSet = std::uint32_t;

/// One traversal of the pass axes.
struct Pass {
  std::vector<graph::ValueId> reductions;
  /// Only the last pass has outputs, so an output that overwrites an input does so after all reads
  /// of it.
  std::vector<graph::ValueId> outputs;
  /// Costly values that a later pass would compute again.
  std::vector<graph::ValueId> reused;
  /// The operands of the reductions, and the outputs.
  std::vector<graph::ValueId> targets;
  /// Roughly, the instructions for one vector.
  std::int64_t cost = 0;
};

/// For each position along its outer axes, a kernel traverses its pass axes once for each pass. The
/// pass axes are the reduced ones; a chain that has no reduction chooses one. Vectors lie along the
/// last axis, which may be of either kind.
struct Chain {
  Chain(graph::Subgraph subgraph, std::int64_t vector_lanes);

  /// The elements that one register covers along an axis.
  [[nodiscard]] std::int64_t unit(std::size_t axis) const {
    return axis + 1 == axes.size() ? lanes : 1;
  }
  /// The registers that cover an axis, at the typical sizes.
  [[nodiscard]] std::int64_t units(std::size_t axis) const {
    return (axes[axis].extent + unit(axis) - 1) / unit(axis);
  }
  [[nodiscard]] std::int64_t units(const std::vector<std::size_t>& some) const;
  /// The same at the sizes of a call.
  [[nodiscard]] ir::Expr actual_units(const std::vector<std::size_t>& some) const;
  [[nodiscard]] ir::Expr stride(std::size_t axis, graph::ValueId buffer) const;
  [[nodiscard]] bool passes_along_vectors() const { return pass_axes.back() + 1 == axes.size(); }
  [[nodiscard]] bool reduces() const { return !passes.front().reductions.empty(); }
  /// Whether the domain is a matrix, and the passes go down its columns.
  [[nodiscard]] bool passes_down_columns() const {
    return axes.size() == 3 && pass_axes == std::vector<std::size_t>{1};
  }
  [[nodiscard]] const graph::Node* producer(graph::ValueId id) const {
    return analysis::producer_of(graph, id);
  }
  [[nodiscard]] bool is_reduction(graph::ValueId id) const {
    return analysis::is_reduction(graph, id);
  }
  [[nodiscard]] bool is_sum(graph::ValueId reduction) const;
  [[nodiscard]] double identity(graph::ValueId reduction) const;
  /// The values to hoist: those that `targets` need and that do not vary along `loops`. A value
  /// that only other invariants read is left out.
  [[nodiscard]] std::vector<graph::ValueId> invariants(std::span<const graph::ValueId> targets,
                                                       AxisSet loops) const;

  graph::Subgraph graph;
  std::int64_t lanes;
  std::vector<graph::ChainAxis> axes;
  /// Both lists are outermost first, and never empty.
  std::vector<std::size_t> outer_axes;
  std::vector<std::size_t> pass_axes;
  /// For each `ValueId`: the axes along which it varies.
  std::vector<AxisSet> varies;
  std::vector<Pass> passes;
  /// The outputs that have the shape of a reduction's result.
  std::vector<graph::ValueId> reduced_outputs;
  /// The buffers that are dense copies in scratch, whose strides follow from the extents.
  std::vector<graph::ValueId> copies;
};

/// The elements of a dense buffer along those of the loops whose typical stride is below `stride`.
ir::Expr dense_elements(std::span<const graph::ChainAxis> axes, graph::ValueId buffer,
                        std::int64_t stride = graph::kMaxElements);

AxisSet axis_set(const std::vector<std::size_t>& axes);

}  // namespace aoe::compiler::cpu::map_reduce
