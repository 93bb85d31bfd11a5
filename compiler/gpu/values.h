// Evaluates a subgraph's pointwise operators on scalar floats and int64, from the operator table's
// formulas.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "compiler/analysis/dataflow.h"
#include "compiler/gpu/builder.h"
#include "graph/graph.h"

namespace aoe::compiler::gpu {

using analysis::producer_of;

Expr int64_literal(std::int64_t value);
Expr as_float(const Expr& value);
/// Rounds towards zero, and saturates.
Expr as_int64(const Expr& value);
/// The value as it would be after a store and a load of that dtype.
Expr converted(const Expr& value, graph::DType dtype);
Expr is_nan(const Expr& value);
Expr negation(const Expr& truth);

/// Emits a subgraph's values at one position, each at most once. Use it within one block of
/// statements.
class Evaluator {
 public:
  /// Supplies the values of inputs, iotas, reductions and contractions. It returns nothing for any
  /// other value, including that of `uniform`.
  using Leaf = std::function<std::optional<Expr>(graph::ValueId)>;
  /// Supplies the row-major position from which a random number is computed.
  using Counter = std::function<Expr(graph::ValueId)>;

  Evaluator(DeviceBuilder& code, const graph::Graph& graph, Leaf leaf, Counter counter = {});
  Expr operator()(graph::ValueId id);

 private:
  Expr compute(const graph::Node& node);

  DeviceBuilder& code_;
  const graph::Graph& graph_;
  Leaf leaf_;
  Counter counter_;
  std::map<graph::ValueId, Expr> known_;
};

/// `width` elements of a tensor that are `step` apart, to be moved to or from registers.
struct StridedVector {
  Array first;
  std::int64_t step = 0;
  std::int64_t width = 1;
  /// Whether they are adjacent, and the first one's offset is always a multiple of `width`.
  bool whole = false;

  /// Loads zeros unless `valid`.
  void load(DeviceBuilder& code, const Array& registers, const Expr& valid = 1) const;
  void store(DeviceBuilder& code, const Array& registers) const;
};

}  // namespace aoe::compiler::gpu
