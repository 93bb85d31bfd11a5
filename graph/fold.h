// Computes one node on constants, in the type that its model gives it.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// A tensor's elements, in row-major order. Graphs have no float64, as kernels lack it. A float64
/// constant is therefore a float32 value whose elements are held as doubles.
struct Elements {
  const char* data = nullptr;
  bool float64 = false;
};

/// The elements of the node's result, as doubles if `float64`. The node is a source, a pointwise
/// operator, a reduction, an indexing operator, a concat or a matmul. Integers are exact, and a
/// float is rounded once, to the type of the result.
std::vector<std::byte> fold(const Graph& graph, const Node& node,
                            std::span<const Elements> operands, bool float64);

/// Each element as the nearest double.
std::vector<double> to_doubles(const TensorType& type, Elements elements);

}  // namespace aoe::graph
