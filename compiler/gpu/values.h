// The scalar values of a subgraph, as floats and as int64, from the formulas of the operator table.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "compiler/gpu/code.h"
#include "graph/graph.h"

namespace aoe::kernels::gpu {

Expr int64_literal(std::int64_t value);
Expr as_float(const Expr& value);
/// Towards zero, and saturating.
Expr as_int64(const Expr& value);
/// The value as it would be after a store and a load of that dtype.
Expr converted(const Expr& value, graph::DType dtype);
Expr is_nan(const Expr& value);
Expr negation(const Expr& truth);

/// Null for an input.
const graph::Node* producer_of(const graph::Graph& graph, graph::ValueId id);

/// Computes the values at one point of a subgraph, each once, within one block of statements.
class Evaluator {
 public:
  /// It gives inputs, iotas and what has been reduced or contracted, and nothing for other values.
  /// For `uniform` it is not asked.
  using Leaf = std::function<std::optional<Expr>(graph::ValueId)>;
  /// The row-major position behind a random number.
  using Counter = std::function<Expr(graph::ValueId)>;

  Evaluator(Code& code, const graph::Graph& graph, Leaf leaf, Counter counter = {});
  Expr operator()(graph::ValueId id);

 private:
  Expr compute(const graph::Node& node);

  Code& code_;
  const graph::Graph& graph_;
  Leaf leaf_;
  Counter counter_;
  std::map<graph::ValueId, Expr> known_;
};

/// `width` elements of a tensor that lie `step` apart, and how to move them to and from registers.
struct Run {
  Array first;
  std::int64_t step = 0;
  std::int64_t width = 1;
  /// Whether they are adjacent, and the first one's offset is always a multiple of `width`.
  bool whole = false;

  /// Zeros, unless `valid`.
  void load(Code& code, const Array& registers, const Expr& valid = 1) const;
  void store(Code& code, const Array& registers) const;
};

}  // namespace aoe::kernels::gpu
