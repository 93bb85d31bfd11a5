// The part of a key that each heavy operator words in its own way.
#pragma once

#include "graph/graph.h"
#include "graph/keys/dataflow.h"
#include "support/key.h"

namespace aoe::graph {

/// The family and the sizes of the key of a subgraph whose heavy operator is `node`.
support::Key operator_key(const Subgraph& subgraph, const Node& node, KeyAttributes& attributes);

}  // namespace aoe::graph
