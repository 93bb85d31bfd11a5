// The iteration space of a chain: its domain, and the loops that cover it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// The shape that all values of the chain broadcast to, if there is one.
std::optional<Dims> chain_domain(const Graph& chain);
/// Whether the node is a reduction that changes the shape. One over size-1 axes is only a copy.
bool reduces(const Graph& graph, const Node& node);
/// The result shape of the chain's reductions, or `domain` if it has none.
Dims reduced_shape(const Graph& chain, const Dims& domain);

/// One loop of a chain.
struct ChainAxis {
  std::int64_t extent = 1;
  bool reduced = false;
  Dims strides;  ///< Indexed by `ValueId`. 0 for values that are not buffers.
  /// Indexed by `ValueId`: how far an iota, or the counter of a random number, moves in one step.
  Dims steps;
  std::vector<std::size_t> parts;  ///< The axes of the domain that this loop covers.
  /// In a bucket: the position of the extent in the kernel's run-time sizes.
  std::int64_t extent_slot = OpenSizes::kFixed;
  Dims slots;  ///< In a bucket: the same for each value's stride or step, indexed by `ValueId`.
};

/// The fewest loops that cover a chain's domain, outermost first in the layout of its first
/// full-size buffer. Size-1 axes are dropped, and axes that are contiguous in every buffer are
/// merged. A bucket's axes are never merged, because they may be contiguous only at its largest
/// sizes.
std::vector<ChainAxis> merged_axes(const Subgraph& chain);
/// The same chain, with one axis for each of its loops. Returns nothing if an iota's axis is gone.
std::optional<Subgraph> with_merged_axes(Subgraph chain, const std::vector<ChainAxis>& axes);

}  // namespace aoe::graph
