// A whole network, with its weights.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// A node of the file that a model was read from.
struct SourceNode {
  std::string name;
  std::vector<ValueId> values;  ///< Those that it computes. None if it was folded away.
};

/// Any node may have this attribute, and passes keep it, so that a node can be traced through them.
/// It must be removed before the graph is cut.
inline constexpr const char* kSourceAttribute = "source";

/// The graph's inputs and outputs are row-major. A weight is an input whose role is `Constant`.
struct Model {
  Graph graph;
  /// `input_names` and `weights` have an entry for each of `graph.inputs`.
  std::vector<std::string> input_names;
  /// Null for the inputs that the user provides.
  std::vector<std::shared_ptr<const char>> weights;
  std::vector<std::string> output_names;
  /// A node that holds others comes after them. The values are valid until a pass has run.
  std::vector<SourceNode> source_nodes;
};

}  // namespace aoe::graph
