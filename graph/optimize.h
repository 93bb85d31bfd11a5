// From a front end's graph to the pieces that kernels compute. A model, a compiled PyTorch graph
// and a dump that is tuned for graph mode all come through here, so their keys agree.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "graph/cut.h"
#include "graph/graph.h"

namespace aoe::graph {

struct OptimizeOptions {
  /// 0: no fusion. 1: epilogues, pointwise chains, folded norms and recognised operators.
  /// 2: also common subexpressions and arithmetic. 3: also fusion across heavy operators.
  int level = 2;
  /// What timing has settled. See `Optimized::sites`.
  Choices choices;
  /// The outputs, by position, whose strides may be any dense ones.
  std::set<std::size_t> free_outputs;
  /// Outputs that will be given the memory of an input of their type: position → position.
  std::map<std::size_t, std::size_t> in_place;
  /// The sizes will change, so each piece that has a bucket gets that bucket's subgraph.
  bool buckets = false;
  /// Contractions that would gain from `graph/pairs.h` may round their operands to bfloat16.
  bool reduce_precision = false;
  /// The contents of the constant inputs, by position, as in `Model`. They show which factors can
  /// be folded into a weight. Where they are missing, as in a dump, all are taken to be ordinary.
  std::vector<std::shared_ptr<const char>> weights;
  /// Shown the graph before the first pass, and after each.
  std::function<void(std::string_view pass, const Graph& graph)> trace;
};

struct Optimized {
  /// It has the same inputs and outputs, in their order. The strides of all its values are those in
  /// memory, where each view and each operand of a concat lies within another value.
  Graph graph;
  /// In an order in which they can run. Only those that need a kernel, or are opaque.
  std::vector<Piece> pieces;
  /// For each piece: it depends on constants alone, so it runs once and is not worth tuning.
  std::vector<bool> once;
  /// Each choice of fusion or layout that was met, as it was taken.
  Choices sites;
};

/// Where a value lies in memory.
struct Location {
  ValueId owner = 0;  ///< The value whose buffer holds it: itself, unless it is a view or a part.
  std::int64_t offset = 0;  ///< In elements.
};
/// For each value of `Optimized::graph`.
std::vector<Location> locate(const Graph& graph);

Optimized optimize(const Graph& graph, const OptimizeOptions& options = {});

/// All that `optimize` decides from the values of `options.weights`. A plan is right for any other
/// weights that give the same decisions.
std::vector<bool> fold_decisions(const Graph& graph, const OptimizeOptions& options);

}  // namespace aoe::graph
