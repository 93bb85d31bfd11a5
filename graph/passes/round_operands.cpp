// Rounds the operands of large contractions to bfloat16, for reduced precision.
#include <algorithm>

#include "graph/analysis/bfloat16_pairs.h"
#include "graph/composites.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace aoe::graph::passes {
namespace {

/// Rounding costs a pass over each operand, which pays only if each element is used many times.
bool is_large_enough(const Graph& graph, const Node& node, bool beats_winograd) {
  constexpr std::int64_t kMinSide = 64;
  const Dims& result = graph.type(node.outputs[0]).shape;
  if (node.op == Opcode::Matmul)
    return std::min(result.back(), result[result.size() - 2]) >= kMinSide;
  const Dims& filter =
      node.op == Opcode::ConvWeightGrad ? result : graph.type(node.inputs[1]).shape;
  const bool has_winograd = filter.back() == 3 && filter[filter.size() - 2] == 3 &&
                            std::ranges::max(node.ints("stride")) == 1;
  if (has_winograd && !beats_winograd) return false;
  return std::min(filter[0] / node.ints("groups")[0], filter[1]) >= kMinSide;
}

}  // namespace

bool gains_from_rounding(const Graph& graph, const Node& node, bool beats_winograd) {
  const auto wide = [&](ValueId input) { return graph.type(input).dtype == DType::Float32; };
  return bfloat16_pair_axes(graph, node) && std::ranges::all_of(node.inputs, wide) &&
         is_large_enough(graph, node, beats_winograd);
}

Graph round_operands(const Graph& graph, const std::function<bool(const Node&)>& chosen) {
  std::vector<ValueId> renamed;
  Graph rounded = copy_inputs(graph, renamed);
  for (const Node& original : graph.nodes) {
    Node node = original;
    if (!chosen(original)) {
      copy_node(graph, std::move(node), rounded, renamed);
      continue;
    }
    const std::size_t first = rounded.nodes.size();
    for (ValueId& input : node.inputs) input = cast(rounded, renamed[input], DType::BFloat16);
    const ValueId result = node.outputs[0];
    renamed[result] = rounded.add(node.op, node.inputs, node.attributes, {graph.type(result)})[0];
    rounded.label_nodes(first, node.label);
  }
  for (const ValueId id : graph.outputs) rounded.outputs.push_back(renamed[id]);
  return simplify(rounded);
}

}  // namespace aoe::graph::passes
