#include "compiler/analysis/window.h"

#include <stdexcept>

#include "graph/shapes.h"

namespace aoe::compiler::analysis {

ir::Expr WindowAxis::counted_taps(const ir::Expr& window, const ir::Expr& extent) const {
  if (extent.constant() && counts_every_tap()) return taps;
  const ir::Expr at = start(window);
  const ir::Expr first = ir::max(dilation - 1 - counted_before - at, 0) / dilation;
  return ir::min((extent + counted_after - 1 - at) / dilation + 1, taps) - first;
}

void WindowAxis::require_no_empty_window() const {
  bool empty = (windows - 1) * stride - pad >= pixels;
  for (std::int64_t i = 0; !empty && i < windows && i * stride < pad; ++i) {
    const std::int64_t before = pad - i * stride;
    const std::int64_t skipped = ir::round_up(before, dilation);
    empty = skipped > reach() || skipped - before >= pixels;
  }
  if (empty) throw std::invalid_argument("one of its windows lies entirely in the padding");
}

WindowAxis window_axis(const graph::Subgraph& subgraph, const graph::Node& node, std::size_t d) {
  const graph::WindowShapes shapes = graph::window_shapes(subgraph, node).value();
  WindowAxis axis{shapes.image[2 + d],    shapes.result[2 + d],     shapes.filter[2 + d],
                  node.ints("stride")[d], node.ints("dilation")[d], node.ints("pad")[d]};
  if (node.attributes.contains("counted")) {
    axis.counted_before = node.ints("counted")[d];
    axis.counted_after = node.ints("counted")[shapes.spatial_axes() + d];
  }
  return axis;
}

std::optional<std::int64_t> depthwise_multiplier(const graph::Subgraph& subgraph,
                                                 const graph::Node& conv) {
  const auto [image, filter, result] = graph::window_shapes(subgraph, conv).value();
  if (image[1] == 1 || filter[1] != 1) return std::nullopt;
  return result[1] / image[1];
}

}  // namespace aoe::compiler::analysis
