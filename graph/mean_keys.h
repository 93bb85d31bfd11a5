// How a mean is spelled in a key.
#pragma once

#include "graph/graph.h"

namespace aoe::graph {

/// Banks store a mean under the key of `sum · (1 / n)`, although it is computed as `sum / n`. This
/// returns the graph in that spelling, to be hashed and never run. No front end makes that product
/// itself unless it equals the quotient, since their constants are float32.
Graph with_means_as_products(Graph graph);

}  // namespace aoe::graph
