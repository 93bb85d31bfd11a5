#include "compiler/cpu/window/layer.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "compiler/cpu/band.h"
#include "graph/analysis/fusion.h"
#include "graph/analysis/open_sizes.h"

namespace aoe::compiler::cpu::window {
namespace {

void check_pooling(const WindowLayer& layer) {
  layer.rows.require_no_empty_window();
  layer.columns.require_no_empty_window();
  if (layer.op != graph::Opcode::MaxPool || !layer.indices || layer.open) return;
  // Indices and their offsets within a window are computed in floats, which must hold them exactly.
  constexpr std::int64_t kExactFloats = std::int64_t{1} << 24U;
  const std::int64_t rows = layer.rows.pixels + layer.rows.pad;
  if (rows > (kExactFloats - layer.columns.pad) / layer.columns.pixels) {
    throw std::invalid_argument("max_pool gives indices only in planes of up to 2^24 elements");
  }
}

/// If the images follow each other at the channel stride, treats the batch as one image with more
/// channels.
void merge_images(WindowLayer& layer) {
  std::vector<graph::TensorType*> types{&layer.source.type, &layer.target.type};
  if (layer.indices) types.push_back(&layer.indices->type);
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

Buffer buffer_of(const graph::Subgraph& subgraph, graph::ValueId id) {
  Buffer buffer{id, subgraph.type(id)};
  for (std::size_t axis = 0; axis < buffer.type.rank(); ++axis) {
    buffer.extent_slots.push_back(graph::extent_slot(subgraph, id, axis));
    buffer.stride_slots.push_back(subgraph.open.slot(id, axis));
  }
  return buffer;
}

void check_open_sizes(const WindowLayer& layer) {
  if (!layer.source.extent(1).constant() || !channels_contiguous(layer.source.type) ||
      !channels_contiguous(layer.target.type)) {
    throw std::invalid_argument("with open sizes, the channels must be fixed and innermost");
  }
  if (layer.filter && std::ranges::max(layer.filter->stride_slots) != graph::OpenSizes::kFixed)
    throw std::invalid_argument("the filter's strides must be fixed");
}

}  // namespace

std::int64_t WindowLayer::worthwhile_tasks(std::int64_t wanted) const {
  return bytes() < kLeastParallelBytes ? 1 : wanted;
}

WindowLayer analyse(const graph::Subgraph& subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  const auto buffer = [&](graph::ValueId id) { return buffer_of(subgraph, id); };
  WindowLayer layer{
      .op = node.op,
      .rows = analysis::window_axis(subgraph, node, 0),
      .columns = analysis::window_axis(subgraph, node, node.ints("stride").size() - 1),
      .source = buffer(node.inputs[0]),
      .target = buffer(subgraph.outputs[0]),
      .open = !subgraph.open.empty()};
  if (subgraph.nodes.size() > 1 && !graph::takes_epilogue(node)) {
    throw std::invalid_argument("no operator can be fused after " + node.name());
  }
  if (node.outputs.size() == 2 && subgraph.outputs.size() == 2) {
    layer.target = buffer(node.outputs[0]);
    layer.indices = buffer(node.outputs[1]);
  } else {
    layer.epilogue = Epilogue{subgraph};
    if (!graph::is_float(layer.target.type.dtype)) {
      throw std::invalid_argument("max_pool cannot give its indices without its values");
    }
  }

  if (layer.op == graph::Opcode::ConvWeightGrad) {
    layer.filter = layer.target;
    layer.target = layer.source;
    layer.source = buffer(node.inputs[1]);
  } else if (graph::kind_of(node) == graph::OpKind::Contraction) {
    layer.filter = buffer(node.inputs[1]);
    layer.constant_filter = subgraph.values[node.inputs[1]].role == graph::Role::Constant;
  } else {
    if (layer.op == graph::Opcode::MaxPoolGrad) layer.indices = buffer(node.inputs[1]);
    check_pooling(layer);
    if (layer.epilogue.empty() && !layer.open) merge_images(layer);
  }
  if (layer.open) check_open_sizes(layer);
  return layer;
}

}  // namespace aoe::compiler::cpu::window
