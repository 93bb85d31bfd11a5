// Decides which parts of a computation use int64 arithmetic, for the generators and the reference.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/formula.h"
#include "graph/graph.h"

namespace aoe::graph {

/// For each operand, whether the node reads it as an integer. A node with a float result reads all
/// its operands as floats.
std::vector<bool> integer_operands(const Graph& graph, const Node& node);
/// Whether a part of a formula is an integer, in a node whose result is not a float.
bool is_integer(const Formula& formula, const std::vector<bool>& integer_operands);

/// Whether float32 arithmetic could get this pointwise operator or reduction wrong.
bool needs_int64(const Graph& graph, const Node& node);
/// Whether a chain has such a node, or an output that float32 cannot hold.
bool is_integer_chain(const Subgraph& chain);

/// Rounds towards zero, and saturates. NaN gives 0.
std::int64_t truncate_to_int64(double value);
/// The value after it is stored in a tensor of that integer or bool dtype.
std::int64_t wrap_to_dtype(std::int64_t value, DType dtype);

}  // namespace aoe::graph
