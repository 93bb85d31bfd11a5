// Weights that hold two 4-bit values in each byte.
#pragma once

#include "graph/graph.h"

namespace aoe::graph::passes {

/// Doubles the columns of a uint8 matrix. A row's low nibbles give its first half, and its high
/// nibbles the second. A nibble counts from the least 4-bit value of `dtype`.
ValueId unpack_nibbles(Graph& graph, ValueId packed, DType dtype);

}  // namespace aoe::graph::passes
