// Adds the copies that a convolution or pooling with open sizes needs around it.
#pragma once

#include <vector>

#include "graph/cut.h"
#include "graph/graph.h"

namespace aoe::graph {

/// Appends a convolution or pooling to `pieces`, with a copy for each buffer that
/// `needs_dense_copy`. The copies become values of `graph`.
void add_with_dense_images(Graph& graph, Piece piece, std::vector<Piece>& pieces);

}  // namespace aoe::graph
