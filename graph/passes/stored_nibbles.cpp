// Replaces a weight of 4-bit values by one of half the size, and by the nodes that unpack it.
#include <algorithm>
#include <utility>

#include "graph/passes/nibbles.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/quantization.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// For each value, whether a `dequantize_linear` reads it, directly or through views and concats.
std::vector<bool> find_dequantized(const Graph& graph) {
  std::vector<bool> marks(graph.values.size());
  for (std::size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    if (node.op == Opcode::Dequantize) marks[node.inputs[0]] = true;
    if (kind_of(node) != OpKind::Alias || !marks[node.outputs[0]]) continue;
    for (const ValueId id : node.inputs) marks[id] = true;
  }
  return marks;
}

/// Byte i holds element i of the weight's first half, and above it that of its second half. Returns
/// null if a value needs more than 4 bits.
std::shared_ptr<const char> packed_halves(const TensorType& type, const char* values) {
  const std::int64_t least = weight_range(type.dtype, 4).least;
  const std::int64_t half = type.elements() / 2;
  const auto packed = std::make_shared<std::vector<std::uint8_t>>(half);
  for (std::int64_t i = 0; i < half; ++i) {
    const auto low = static_cast<std::uint8_t>(values[i] - least);
    const auto high = static_cast<std::uint8_t>(values[half + i] - least);
    if ((low | high) > 15) return nullptr;
    (*packed)[i] = static_cast<std::uint8_t>(high * 16 + low);
  }
  return {packed, reinterpret_cast<const char*>(packed->data())};
}

}  // namespace

void store_nibbles(Model& model, NibbleWeights which) {
  // Below this, the kernel that unpacks a weight would be larger than the saving.
  constexpr std::int64_t kLeastElements = 1 << 14;
  const Graph& from = model.graph;
  const std::vector<bool> dequantized = find_dequantized(from);
  std::vector<ValueId> renamed;
  Graph to = copy_inputs(from, renamed);
  for (std::size_t i = 0; i < from.inputs.size(); ++i) {
    const ValueId id = from.inputs[i];
    const TensorType& type = from.type(id);
    if (!model.weights[i] || !is_byte(type.dtype) || type.elements() < kLeastElements ||
        type.elements() % 2 != 0 || (which == NibbleWeights::Dequantized && !dequantized[id])) {
      continue;
    }
    std::shared_ptr<const char> packed = packed_halves(type, model.weights[i].get());
    if (!packed) continue;
    model.weights[i] = std::move(packed);
    to.values[renamed[id]].type = {DType::Uint8, {1, type.elements() / 2}, {0, 1}};
    renamed[id] = reshape(to, unpack_nibbles(to, renamed[id], type.dtype), type.shape);
  }
  if (to.nodes.empty()) return;
  for (const Node& node : from.nodes) copy_node(from, node, to, renamed);
  for (const ValueId id : from.outputs) to.outputs.push_back(renamed[id]);
  model.graph = std::move(to);
}

}  // namespace aoe::graph::passes
