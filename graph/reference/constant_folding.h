// Constant folding for front ends: computes one node at the precision that its model specifies.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// A tensor's elements, in row-major order. Graphs have no float64, as kernels lack it. A float64
/// constant is therefore a float32 value whose elements are held as doubles.
struct ConstantData {
  const char* data = nullptr;
  bool float64 = false;
};

/// Returns the elements of one of the node's results, as doubles if `float64` is set. The node must
/// not be opaque. Integers are exact, and a float is rounded once, to the result's dtype.
std::vector<std::byte> fold_node(const Graph& graph, const Node& node,
                                 std::span<const ConstantData> operands, bool float64,
                                 std::size_t output = 0);

/// Each element as the nearest double.
std::vector<double> to_doubles(const TensorType& type, ConstantData elements);

}  // namespace aoe::graph
