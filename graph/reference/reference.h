// The float64 reference: runs a graph without kernels, and compares a kernel's results with it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// A subgraph's inputs, in the order and layout in which a kernel takes them.
struct Inputs {
  std::vector<std::vector<std::byte>> buffers;
  std::vector<float> scalars;
};

/// Random inputs; indices are in range.
Inputs sample_inputs(const Subgraph& subgraph, std::uint64_t seed);

/// The correct values of an output, in row-major order, and how closely a kernel must match them.
struct Expected {
  std::vector<double> values;
  /// The largest `relative_error` that counts as right: 2e-5, and more for very long sums and
  /// after a rounding to 16 bits.
  double tolerance = 0;
  /// A lower bound for the divisor of `relative_error`. A smaller norm comes from cancellation, and
  /// dividing by it would magnify ordinary rounding errors.
  double min_norm = 0;
  /// The exact values of an int64 output. `values` holds only the nearest doubles.
  Dims integers;
  /// This many elements may be arbitrarily wrong, because a rounding error can flip a comparison
  /// that they depend on.
  std::int64_t allowed_mismatches = 0;
};

/// Computes each output in float64. It shares no index arithmetic with the generators.
std::vector<Expected> reference(const Subgraph& subgraph, const Inputs& inputs);
/// The same for any graph without opaque nodes, with inputs as `evaluate` takes them. To save
/// memory, it holds each input in float64 only from its first use to its last.
std::vector<Expected> reference(const Graph& graph, std::span<const void* const> inputs);

/// Runs any graph without opaque nodes. `inputs` has an address for each of `graph.inputs`: a
/// tensor with that type and strides, or a scalar's float. Each output is returned in its own dtype
/// and strides. Integers are exact over all of int64.
///
/// Throws `std::invalid_argument` on an opaque node, and if an index of `take` is out of range.
std::vector<std::vector<std::byte>> evaluate(const Graph& graph,
                                             std::span<const void* const> inputs);

/// ‖actual − expected‖ / max(‖expected‖, min_norm). Infinite if they disagree on a NaN, an
/// infinity or an integer.
double relative_error(const TensorType& type, const void* actual, const Expected& expected);

}  // namespace aoe::graph
