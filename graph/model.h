// A whole network, with its weights.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// The graph's inputs and outputs are row-major. A weight is an input whose role is `Constant`.
struct Model {
  Graph graph;
  /// `input_names` and `weights` have an entry for each of `graph.inputs`.
  std::vector<std::string> input_names;
  /// Null for the inputs that the user provides.
  std::vector<std::shared_ptr<const char>> weights;
  std::vector<std::string> output_names;
};

}  // namespace aoe::graph
