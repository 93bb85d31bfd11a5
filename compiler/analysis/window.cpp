#include "compiler/analysis/window.h"

#include "graph/shapes.h"

namespace aoe::compiler::analysis {

WindowAxis window_axis(const graph::Subgraph& subgraph, const graph::Node& node, std::size_t d) {
  const graph::WindowShapes shapes = graph::window_shapes(subgraph, node).value();
  WindowAxis axis{shapes.image[2 + d],    shapes.result[2 + d],     shapes.filter[2 + d],
                  node.ints("stride")[d], node.ints("dilation")[d], node.ints("pad")[d]};
  if (node.attributes.contains("counted")) {
    axis.counted_before = node.ints("counted")[d];
    axis.counted_after = node.ints("counted")[2 + d];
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
