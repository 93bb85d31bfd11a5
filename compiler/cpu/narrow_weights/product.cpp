#include "compiler/cpu/narrow_weights/product.h"

#include <algorithm>
#include <stdexcept>

#include "compiler/cpu/sizes.h"
#include "graph/quantization.h"

namespace aoe::compiler::cpu::narrow {
namespace {

Buffer buffer_of(const graph::Subgraph& subgraph, graph::ValueId id) {
  Buffer buffer{id, subgraph.type(id)};
  for (std::size_t axis = 0; axis < buffer.type.rank(); ++axis)
    buffer.strides.at(axis) = axis_stride(subgraph, id, axis);
  return buffer;
}

/// A widened group should fit in L1, and each group repeats its block's scales.
std::int64_t group_size(std::int64_t depth, std::int64_t block) {
  constexpr std::int64_t kLongest = 256;
  constexpr std::int64_t kShortest = 64;
  if (block >= depth) return std::min(depth, kLongest);
  for (std::int64_t size = kLongest; size >= kShortest; --size) {
    if (block % size == 0) return size;
  }
  return block;
}

}  // namespace

NarrowProduct::NarrowProduct(const graph::Subgraph& subgraph) : epilogue(subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  activations = buffer_of(subgraph, node.inputs[0]);
  weights = buffer_of(subgraph, node.inputs[1]);
  scales = buffer_of(subgraph, node.inputs[2]);
  zero_points = buffer_of(subgraph, node.inputs[3]);
  result = buffer_of(subgraph, subgraph.outputs[0]);
  for (const graph::ValueId id : epilogue.tensors()) operands.push_back(buffer_of(subgraph, id));
  if (!(axis_extent(subgraph, weights.id, 0) * axis_extent(subgraph, weights.id, 1)).constant())
    throw std::invalid_argument("the shape of its weights is open");
  // A small typical size must not shrink the register tile, which serves all sizes.
  constexpr std::int64_t kLeastOpenRows = 64;
  row_count = axis_extent(subgraph, result.id, 0);
  rows = std::max(result.type.shape[0], is_open() ? kLeastOpenRows : 1);
  depth = weights.type.shape[0];
  columns = weights.type.shape[1];
  bits = graph::weight_bits(node);
  block = node.ints("block")[0];
  may_round = node.attributes.contains("activation_bits");
  group = group_size(depth, block);
  is_constant = std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](graph::ValueId id) {
    return subgraph.values[id].role == graph::Role::Constant;
  });
}

}  // namespace aoe::compiler::cpu::narrow
