// Cuts an unfused dataflow graph into the subgraphs that single kernels compute.
#pragma once

#include <cstddef>
#include <vector>

#include "graph/choices.h"
#include "graph/graph.h"

namespace aoe::graph {

/// A subgraph, and its place in the whole graph.
struct Piece {
  /// Its buffers have the types, strides included, of the whole graph's values.
  Subgraph subgraph;
  /// The whole graph's values behind `subgraph.inputs` and `subgraph.outputs`.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The whole graph's nodes that it computes. Constants and iotas are copied into every piece that
  /// reads them, and are listed only where they become buffers.
  std::vector<std::size_t> nodes;
  /// A single node that no kernel computes: its operator is not in the table.
  bool opaque = false;
  /// It depends only on constants, so it runs once and is not worth tuning. `optimize` sets this.
  bool runs_once = false;
  /// If `subgraph` has been replaced by its bucket's: the sizes to give the kernel.
  Dims sizes;
};

struct CutOptions {
  /// At level 0, each node is its own piece. Heavy operators fuse with each other by default from
  /// level 3, and at level 2 where `chooser` says so.
  int level = 1;
  Chooser* chooser = nullptr;
};

/// Returns the pieces in an order in which they can run. A value is an output of its piece if it is
/// an output of the graph, or if another piece reads it. Nodes that lead to neither an output nor
/// an opaque node are dropped. Views and concats belong to no piece. Nodes whose results have the
/// role `Constant` share a piece only with each other.
std::vector<Piece> cut(const Graph& graph, const CutOptions& options = {});

}  // namespace aoe::graph
