#include "compiler/cpu/window/problem.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "graph/analysis/fusion.h"
#include "graph/shapes.h"

namespace aoe::kernels::window {
namespace {

using ir::Expr;

Axis read_axis(const graph::Subgraph& subgraph, const graph::Node& node, std::size_t d) {
  const graph::WindowShapes shapes = graph::window_shapes(subgraph, node).value();
  Axis axis{shapes.image[2 + d],    shapes.result[2 + d],     shapes.filter[2 + d],
            node.ints("stride")[d], node.ints("dilation")[d], node.ints("pad")[d]};
  if (node.attributes.contains("counted")) {
    axis.counted_before = node.ints("counted")[d];
    axis.counted_after = node.ints("counted")[2 + d];
  }
  return axis;
}

bool has_empty_window(const Axis& axis) {
  if ((axis.windows - 1) * axis.stride - axis.pad >= axis.pixels) return true;
  for (std::int64_t i = 0; i < axis.windows && i * axis.stride < axis.pad; ++i) {
    const std::int64_t before = axis.pad - i * axis.stride;
    const std::int64_t skipped = ir::round_up(before, axis.dilation);
    if (skipped > axis.reach() || skipped - before >= axis.pixels) return true;
  }
  return false;
}

void check_pooling(const Problem& problem) {
  if (has_empty_window(problem.rows) || has_empty_window(problem.columns)) {
    throw std::invalid_argument("one of its windows holds nothing but padding");
  }
  if (problem.op != graph::Opcode::MaxPool || !problem.indices) return;
  // Indices, and their distances from a window's corner, are computed in floats.
  constexpr std::int64_t kExactFloats = std::int64_t{1} << 24U;
  const std::int64_t rows = problem.rows.pixels + problem.rows.pad;
  if (rows > (kExactFloats - problem.columns.pad) / problem.columns.pixels) {
    throw std::invalid_argument("max_pool gives indices only in planes of up to 2^24 elements");
  }
}

/// Where each image follows the last one's channels, a batch is one image of many channels.
void merge_images(Problem& problem) {
  std::vector<graph::TensorType*> types{&problem.source.type, &problem.target.type};
  if (problem.indices) types.push_back(&problem.indices->type);
  const bool mergeable = std::ranges::all_of(types, [](const graph::TensorType* type) {
    return type->shape[1] == 1 || type->strides[0] == type->shape[1] * type->strides[1];
  });
  if (!mergeable) return;
  for (graph::TensorType* type : types) {
    if (type->shape[1] == 1) type->strides[1] = type->strides[0];
    type->shape[1] *= type->shape[0];
    type->shape[0] = 1;
    type->strides[0] = 0;
  }
}

}  // namespace

bool Axis::counts_every_tap() const {
  return pad <= counted_before && (windows - 1) * stride - pad + reach() < pixels + counted_after;
}

Expr Axis::counted_taps(const Expr& window) const {
  if (counts_every_tap()) return taps;
  const Expr first = ir::max(dilation - 1 - counted_before - start(window), 0) / dilation;
  return ir::min((pixels + counted_after - 1 - start(window)) / dilation + 1, taps) - first;
}

std::int64_t Problem::worthwhile_tasks(std::int64_t wanted) const {
  constexpr std::int64_t kLeastBytes = 32768;
  return bytes() < kLeastBytes ? 1 : wanted;
}

Problem analyse(const graph::Subgraph& subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  const auto buffer = [&](graph::ValueId id) { return Buffer{id, subgraph.type(id)}; };
  Problem problem{.op = node.op,
                  .rows = read_axis(subgraph, node, 0),
                  .columns = read_axis(subgraph, node, 1),
                  .source = buffer(node.inputs[0]),
                  .target = buffer(subgraph.outputs[0])};
  if (subgraph.nodes.size() > 1 && !graph::takes_epilogue(node)) {
    throw std::invalid_argument("nothing can follow " + node.name() + " in one kernel");
  }
  if (node.outputs.size() == 2 && subgraph.outputs.size() == 2) {
    problem.target = buffer(node.outputs[0]);
    problem.indices = buffer(node.outputs[1]);
  } else {
    problem.epilogue = Epilogue{subgraph};
    if (!graph::is_float(problem.target.type.dtype)) {
      throw std::invalid_argument("max_pool cannot give its indices without its values");
    }
  }

  if (problem.op == graph::Opcode::ConvWeightGrad) {
    problem.filter = problem.target;
    problem.target = problem.source;
    problem.source = buffer(node.inputs[1]);
  } else if (graph::kind_of(node) == graph::OpKind::Contraction) {
    problem.filter = buffer(node.inputs[1]);
    problem.constant_filter = subgraph.values[node.inputs[1]].role == graph::Role::Constant;
  } else {
    if (problem.op == graph::Opcode::MaxPoolGrad) problem.indices = buffer(node.inputs[1]);
    check_pooling(problem);
    if (problem.epilogue.empty()) merge_images(problem);
  }
  return problem;
}

}  // namespace aoe::kernels::window
