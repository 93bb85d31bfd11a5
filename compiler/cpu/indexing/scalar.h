// One element of a typed tensor. An integer or a bool is an `Index`, and a float is a `Float`.
#pragma once

#include <span>

#include "compiler/ir/builder.h"
#include "graph/graph.h"

namespace aoe::kernels::indexing {

/// What a tensor of that dtype keeps of an integer, a float, a double or a vector's first lane.
ir::Expr converted(const ir::Expr& value, graph::DType dtype);

/// The result of a `constant`, or of a pointwise node whose result is not a float.
ir::Expr emit_scalar(ir::Builder& code, const graph::Graph& graph, const graph::Node& node,
                     std::span<const ir::Expr> operands);

/// A running sum or maximum, in int64 or in double.
class Total {
 public:
  /// `node` is a `sum`, an `amax` or a `cumsum`.
  Total(ir::Builder& code, const graph::Graph& graph, const graph::Node& node);

  void add(const ir::Expr& term) const;
  [[nodiscard]] ir::Expr result() const { return converted(total_, dtype_); }

 private:
  ir::Builder* code_;
  graph::DType dtype_;
  bool sums_;
  ir::Expr total_;
};

}  // namespace aoe::kernels::indexing
