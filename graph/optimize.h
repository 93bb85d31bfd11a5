// Runs the passes on a front end's graph, and cuts it into the pieces that kernels compute. ONNX
// models, compiled PyTorch graphs and dumps that are tuned for graph mode all come through here, so
// their keys agree.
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
#include "graph/model.h"

namespace aoe::graph {

struct OptimizeOptions {
  /// 0: no fusion. 1: epilogues, pointwise chains, folded norms and recognised operators.
  /// 2: also common subexpressions and arithmetic. 3: also fusion across heavy operators.
  int level = 2;
  /// Choices that override the heuristics. See `graph/choices.h`.
  Choices choices;
  /// The positions of the outputs that may have any dense layout.
  std::set<std::size_t> free_outputs;
  /// Maps the position of an output to that of an input of the same type, whose memory it reuses.
  std::map<std::size_t, std::size_t> in_place;
  /// Whether sizes change between runs. Each piece that has a bucket then gets the bucket's
  /// subgraph.
  bool buckets = false;
  /// Extents that stand for open sizes. A value that has one is computed in each run, even if it
  /// depends only on weights.
  std::set<std::int64_t> open_extents;
  /// Whether contractions may round their operands to bfloat16, where that makes them faster.
  bool reduce_precision = false;
  /// The contents of the constant inputs, by position, as in `Model`. They decide which factors are
  /// safe to fold into a weight. A weight that is missing, as in a dump, is assumed to be safe.
  std::vector<std::shared_ptr<const char>> weights;
  /// Called with the graph before the first pass, and after each pass.
  std::function<void(std::string_view pass, const Graph& graph)> trace;
};

struct Optimized {
  /// Has the original graph's inputs and outputs, in their order. Every value has the strides that
  /// it has in memory, where each view and each operand of a concat lies within another value.
  Graph graph;
  /// The pieces that need a kernel or are opaque, in an order in which they can run.
  std::vector<Piece> pieces;
  /// Every choice of fusion or layout that arose, and how it was decided.
  Choices choices;
};

/// Where a value lies in memory.
struct ValueLocation {
  /// The value whose buffer holds this one: itself, unless it is a view or an operand of a concat.
  ValueId owner = 0;
  std::int64_t offset = 0;  ///< In elements.
};
/// The location of each value of `Optimized::graph`, indexed by `ValueId`.
std::vector<ValueLocation> locate_values(const Graph& graph);

Optimized optimize(const Graph& graph, const OptimizeOptions& options = {});

/// Whether, with `buckets`, the node becomes operators that have buckets.
bool runs_on_buckets(const Graph& graph, const Node& node);

/// Runs only the passes that change operators. `optimize` can then take their result.
Graph rewrite_operators(const Graph& graph, const OptimizeOptions& options);

/// Rewrites 3-D convolutions and poolings as 2-D ones. Only those have kernels for GPUs, for bytes
/// and for open sizes.
void lower_volumes(Model& model);
/// Rewrites a quantised model to use the operators that work on bytes, which only CPUs have kernels
/// for. It comes before `optimize`, and leaves any other model as it is.
void lower_quantized(Model& model);
/// Packs 4-bit weights two to a byte, for an .om file that holds the model's own weights and not
/// those that its kernels have packed.
void shrink_raw_weights(Model& model);

/// The decisions that `optimize` takes from the values of `options.weights`. A plan stays correct
/// for any other weights that give the same decisions.
std::vector<bool> fold_decisions(const Graph& graph, const OptimizeOptions& options);

}  // namespace aoe::graph
