// The sizes of the numbers in a value that depends on weights alone.
#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/passes/rewriter.h"

namespace aoe::graph::passes {

/// Bounds on the absolute values of a tensor's nonzero elements. A NaN counts as infinite.
struct Magnitudes {
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
};

/// Evaluates each fixed value of a graph at most once, while a pass builds that graph.
class FixedValues {
 public:
  /// The contents of the graph's inputs, by position. Null or missing where they are not known.
  explicit FixedValues(std::span<const std::shared_ptr<const char>> weights) : weights_(weights) {}

  /// Of a fixed float32 value. Nothing if it depends on a weight that is not known.
  std::optional<Magnitudes> magnitudes(Rewriter& to, ValueId id);
  /// Saves evaluating a value whose bounds follow from those of its operands.
  void set_magnitudes(ValueId id, std::optional<Magnitudes> bounds) { magnitudes_[id] = bounds; }

 private:
  const void* contents(Rewriter& to, ValueId id);
  void evaluate_node(const Graph& graph, const Node& node);

  std::span<const std::shared_ptr<const char>> weights_;
  std::map<ValueId, const void*> contents_;
  std::vector<std::vector<std::byte>> results_;
  std::map<ValueId, std::optional<Magnitudes>> magnitudes_;
};

}  // namespace aoe::graph::passes
