// Rounds the operands of large contractions to bfloat16, for reduced precision.
#include <algorithm>

#include "graph/analysis/bfloat16_pairs.h"
#include "graph/composites.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace aoe::graph::passes {
namespace {

/// Rounding costs a pass over each operand, which pays only if each element is used many times.
bool gains_from_bfloat16(const Graph& graph, const Node& node) {
  constexpr std::int64_t kMinSide = 64;
  const Dims& result = graph.type(node.outputs[0]).shape;
  if (node.op == Opcode::Matmul)
    return std::min(result.back(), result[result.size() - 2]) >= kMinSide;
  const Dims& filter =
      node.op == Opcode::ConvWeightGrad ? result : graph.type(node.inputs[1]).shape;
  // A 3×3 filter of stride 1 gains more from Winograd in float32 than from bfloat16.
  if (filter[2] == 3 && filter[3] == 3 && node.ints("stride") == Dims{1, 1}) return false;
  return std::min(filter[0] / node.ints("groups")[0], filter[1]) >= kMinSide;
}

}  // namespace

bool rounds_operands(const Graph& graph, const Node& node) {
  const auto wide = [&](ValueId input) { return graph.type(input).dtype == DType::Float32; };
  return bfloat16_pair_axes(graph, node) && std::ranges::all_of(node.inputs, wide) &&
         gains_from_bfloat16(graph, node);
}

Graph round_operands(const Graph& graph, const std::vector<bool>& kept) {
  std::vector<ValueId> renamed;
  Graph rounded = copy_inputs(graph, renamed);
  for (std::size_t n = 0; n < graph.nodes.size(); ++n) {
    Node node = graph.nodes[n];
    if ((n < kept.size() && kept[n]) || !rounds_operands(graph, node)) {
      copy_node(graph, std::move(node), rounded, renamed);
      continue;
    }
    for (ValueId& input : node.inputs) input = cast(rounded, renamed[input], DType::BFloat16);
    const ValueId result = node.outputs[0];
    renamed[result] = rounded.add(node.op, node.inputs, node.attributes, {graph.type(result)})[0];
  }
  for (const ValueId id : graph.outputs) rounded.outputs.push_back(renamed[id]);
  return simplify(rounded);
}

}  // namespace aoe::graph::passes
