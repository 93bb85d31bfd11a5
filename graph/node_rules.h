// What each operator requires of its operands, attributes and results.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// Infers the result's shape from the operands. Throws `std::invalid_argument` if the operator does
/// not allow that. `node.outputs` is not read.
Dims infer_shape(const Graph& graph, const Node& node);
/// Throws `std::invalid_argument` unless operands, attributes and results fit the operator.
void check_node(const Graph& graph, const Node& node, const std::vector<TensorType>& results);

}  // namespace aoe::graph
