// How the shapes of operands relate: by broadcasting, or under a sliding window.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// The shape that both broadcast to, or nothing if there is none. They must have the same rank, or
/// rank 0.
std::optional<Dims> broadcast(const Dims& a, const Dims& b);

/// A convolution, a pooling or one of their gradients, in the terms of the forward operator. On
/// volumes, each shape has the depth before the height.
struct WindowShapes {
  Dims image;   ///< [n, c, h, w]
  Dims filter;  ///< [k, c / groups, r, s]; a pooling has one group for each channel.
  Dims result;  ///< [n, k, oh, ow]

  [[nodiscard]] std::size_t spatial_axes() const { return image.size() - 2; }
  /// The number of terms in all windows together, padding included.
  [[nodiscard]] double terms() const {
    return static_cast<double>(contiguous(result).elements()) *
           static_cast<double>(contiguous({filter.begin() + 1, filter.end()}).elements());
  }
};
/// Returns nothing unless the node has a sliding window.
std::optional<WindowShapes> window_shapes(const Graph& graph, const Node& node);
/// The same for a heavy node that is not yet in a graph.
std::optional<WindowShapes> window_shapes(const Node& node, const std::vector<Dims>& operands,
                                          const Dims& result);
/// Whether the node has a sliding window with three axes.
bool has_volume_window(const Graph& graph, const Node& node);

}  // namespace aoe::graph
