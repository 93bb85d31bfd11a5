#include "compiler/analysis/index_map.h"

#include <utility>

#include "graph/shapes.h"

namespace aoe::compiler::analysis {
namespace {

Loop loop(std::int64_t extent, Step a, Step b, Step c) { return {extent, {a, b, c}}; }

}  // namespace

IndexMap matmul_map(const graph::Dims& a_shape, const graph::Dims& result_shape) {
  const std::size_t m = result_shape.size() - 2;
  const std::size_t n = m + 1;
  IndexMap map{.rows = {loop(result_shape[m], {m, 1}, {}, {m, 1})},
               .columns = {loop(result_shape[n], {}, {n, 1}, {n, 1})},
               .depth = {loop(a_shape[n], {n, 1}, {m, 1}, {})}};
  for (std::size_t i = 0; i < m; ++i) {
    map.batch.push_back(loop(result_shape[i], {i, 1}, {i, 1}, {i, 1}));
  }
  return map;
}

void fold_broadcast_batch(IndexMap& map, const graph::TensorType& a, const graph::TensorType& b) {
  for (const Loop& each : std::exchange(map.batch, {})) {
    const std::size_t axis = each.steps[0].axis;
    if (b.strides[axis] == 0) {
      map.rows.insert(map.rows.end() - 1, each);
    } else if (a.strides[axis] == 0) {
      map.columns.insert(map.columns.end() - 1, each);
    } else {
      map.batch.push_back(each);
    }
  }
}

Convolution::Convolution(const graph::Subgraph& subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  const graph::WindowShapes shapes = graph::window_shapes(subgraph, node).value();
  op = node.op;
  images = shapes.image[0];
  groups = node.ints("groups")[0];
  group_inputs = shapes.filter[1];
  group_outputs = shapes.filter[0] / groups;
  for (std::size_t d = 0; d < shapes.spatial_axes(); ++d)
    axes.push_back(window_axis(subgraph, node, d));
}

TermRange Convolution::full_range(std::size_t d) const {
  const WindowAxis& axis = axes.at(d);
  if (op == graph::Opcode::ConvWeightGrad) return {.count = axis.taps, .terms = axis.windows};
  return {.count = op == graph::Opcode::Conv ? axis.windows : axis.pixels, .terms = axis.taps};
}

IndexMap Convolution::channel_map() const {
  const std::int64_t c = group_inputs;
  const std::int64_t k = group_outputs;
  if (op == graph::Opcode::Conv) {  // y = x · w
    return {.batch = {loop(groups, {1, c}, {0, k}, {1, k})},
            .rows = {loop(images, {0, 1}, {}, {0, 1})},
            .columns = {loop(k, {}, {0, 1}, {1, 1})},
            .depth = {loop(c, {1, 1}, {1, 1}, {})}};
  }
  if (op == graph::Opcode::ConvInputGrad) {  // dx = dy · w
    return {.batch = {loop(groups, {1, k}, {0, k}, {1, c})},
            .rows = {loop(images, {0, 1}, {}, {0, 1})},
            .columns = {loop(c, {}, {1, 1}, {1, 1})},
            .depth = {loop(k, {1, 1}, {0, 1}, {})}};
  }
  // dw = dy · x
  return {.batch = {loop(groups, {1, k}, {1, c}, {0, k})},
          .rows = {loop(k, {1, 1}, {}, {0, 1})},
          .columns = {loop(c, {}, {1, 1}, {1, 1})},
          .depth = {loop(images, {0, 1}, {0, 1}, {})}};
}

IndexMap Convolution::map(const std::vector<TermRange>& ranges) const {
  IndexMap result = channel_map();
  for (std::size_t d = 2; d < 2 + axes.size(); ++d) {
    const auto& [first, count, term, terms] = ranges.at(d - 2);
    const WindowAxis& axis = axes.at(d - 2);
    if (op == graph::Opcode::Conv) {
      result.rows.push_back(loop(count, {d, axis.stride}, {}, {d, 1}));
      result.depth.push_back(loop(terms, {d, axis.dilation}, {d, 1}, {}));
      const std::int64_t pixel = first * axis.stride + term * axis.dilation - axis.pad;
      result.start.push_back({{{d, pixel}, {d, term}, {d, first}}});
    } else {
      result.columns.push_back(loop(count, {}, {d, axis.dilation}, {d, 1}));
      result.depth.push_back(loop(terms, {d, 1}, {d, axis.stride}, {}));
      const std::int64_t pixel = term * axis.stride + first * axis.dilation - axis.pad;
      result.start.push_back({{{d, term}, {d, pixel}, {d, first}}});
    }
  }
  return result;
}

IndexMap Convolution::map(const std::vector<PixelClass>& classes) const {
  IndexMap result = channel_map();
  for (std::size_t d = 2; d < 2 + axes.size(); ++d) {
    const PixelClass& part = classes.at(d - 2);
    result.batch.push_back(loop(part.phases, {}, {d, 1}, {d, part.phase_step}));
    result.rows.push_back(loop(part.pixels, {d, 1}, {}, {d, axes.at(d - 2).stride}));
    result.depth.push_back(loop(part.taps, {d, -part.source_step}, {d, part.tap_step}, {}));
    result.start.push_back({{{d, part.source}, {d, part.tap}, {d, part.first}}});
  }
  return result;
}

}  // namespace aoe::compiler::analysis
