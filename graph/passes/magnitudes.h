// Bounds on the magnitudes of values that depend only on weights.
#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "graph/passes/rewriter.h"
#include "graph/quantization.h"

namespace aoe::graph::passes {

/// Bounds on the absolute values of a tensor's nonzero elements. A NaN counts as infinite.
struct Magnitudes {
  double min = std::numeric_limits<double>::infinity();
  double max = 0;
};

/// Evaluates the constant values of a graph on demand, each at most once, while a pass builds it.
class ConstantValues {
 public:
  /// The contents of the graph's inputs, by position. Null or missing where they are not known.
  explicit ConstantValues(std::span<const std::shared_ptr<const char>> weights)
      : weights_(weights) {}

  /// The bounds of a constant float32 value. Returns nothing if it depends on an unknown weight.
  std::optional<Magnitudes> magnitudes(Rewriter& rewriter, ValueId id);
  /// The least and the greatest element of a constant int8, uint8 or float32 value, or a wider
  /// range. Returns nothing if it depends on an unknown weight, or has a NaN.
  std::optional<std::pair<double, double>> range(Rewriter& rewriter, ValueId id);
  /// The share of a constant int8 or uint8 value's elements that lie outside a range, or 1 if they
  /// are not known. For a view, it is that of the view's operand.
  double share_outside(Rewriter& rewriter, ValueId id, IntegerRange inside);
  /// Records bounds that follow from those of the operands, so that the value need not be
  /// evaluated.
  void set_magnitudes(ValueId id, std::optional<Magnitudes> bounds) { magnitudes_[id] = bounds; }

 private:
  const void* contents(Rewriter& rewriter, ValueId id);
  void evaluate_node(const Graph& graph, const Node& node);

  std::span<const std::shared_ptr<const char>> weights_;
  std::map<ValueId, const void*> contents_;
  std::vector<std::vector<std::byte>> results_;
  std::map<ValueId, std::optional<Magnitudes>> magnitudes_;
};

}  // namespace aoe::graph::passes
