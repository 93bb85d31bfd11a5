// Scalar arithmetic on tensor elements. Integers and bools are `ir::kIndex`, and floats are
// `ir::kFloat32`.
#pragma once

#include <span>

#include "compiler/ir/builder.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::indexing {

/// The value as a tensor of `dtype` would store it. Of a vector, it takes the first lane.
ir::Expr converted(const ir::Builder& code, const ir::Expr& value, graph::DType dtype);

/// The result of a `constant`, or of a pointwise node whose result is not a float.
ir::Expr emit_scalar(ir::Builder& code, const graph::Graph& graph, const graph::Node& node,
                     std::span<const ir::Expr> operands);

/// A running sum or maximum, in int64 or in double.
class Accumulator {
 public:
  /// `node` is a `sum`, an `amax` or a `cumsum`.
  Accumulator(ir::Builder& code, const graph::Graph& graph, const graph::Node& node);

  void add(const ir::Expr& term) const;
  [[nodiscard]] ir::Expr result() const { return converted(*code_, total_, dtype_); }

 private:
  ir::Builder* code_;
  graph::DType dtype_;
  bool sums_;
  ir::Expr total_;
};

}  // namespace aoe::compiler::cpu::indexing
