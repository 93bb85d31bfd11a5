// Adds nodes to a graph with NumPy's broadcasting. The decompositions in this folder are written
// against it, so every front end can use them. Softmax, the norms and the losses are in
// `graph/composites.h`, because passes recognise them too.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "frontend/decompositions/axes.h"
#include "graph/graph.h"

namespace aoe::frontend {

using graph::DType;
using graph::Opcode;
using graph::ValueId;

class GraphBuilder {
 public:
  explicit GraphBuilder(graph::Graph& into) : graph(into) {}
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  graph::Graph& graph;

  /// Returns a copy, because adding a node invalidates references to the graph's types.
  [[nodiscard]] Dims shape(ValueId id) const { return graph.type(id).shape; }
  [[nodiscard]] DType dtype(ValueId id) const { return graph.type(id).dtype; }
  [[nodiscard]] std::size_t rank(ValueId id) const { return graph.type(id).rank(); }
  [[nodiscard]] std::int64_t elements(ValueId id) const { return graph.type(id).elements(); }

  ValueId number(double value) { return graph.constant(value); }
  ValueId filled(const Dims& shape, double value, DType dtype);
  /// The int64 numbers 0, 1, ... along one axis. The other axes have size 1.
  ValueId positions(std::int64_t count, std::size_t axis, std::size_t rank);

  /// Applies a pointwise operator to operands of any rank. The result is row-major, and by default
  /// has the first operand's dtype.
  ValueId map(Opcode op, std::vector<ValueId> operands, std::optional<DType> dtype = {});
  ValueId reshape(ValueId x, const Dims& shape);
  /// Adds leading axes of size 1, until `x` has that rank.
  ValueId with_rank(ValueId x, std::size_t rank);
  /// Reshapes `x` so that its elements lie along one axis, and the other axes have size 1.
  ValueId along(ValueId x, std::size_t axis, std::size_t rank);
  /// Skips the empty parts.
  ValueId concat(std::vector<ValueId> parts, std::size_t axis);
};

}  // namespace aoe::frontend
