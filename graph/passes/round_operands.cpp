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

Graph round_operands(const Graph& graph) {
  return simplify(
      Rewriter::apply(graph, [](Rewriter& rewriter, ValueId id) -> std::optional<ValueId> {
        std::optional<Node> node = rewriter.producer(id);
        if (!node || !bfloat16_pair_axes(rewriter.graph, *node) ||
            !gains_from_bfloat16(rewriter.graph, *node))
          return {};
        const auto wide = [&](ValueId input) {
          return rewriter.graph.type(input).dtype == DType::Float32;
        };
        if (!std::ranges::all_of(node->inputs, wide)) return {};
        for (ValueId& input : node->inputs) input = cast(rewriter.graph, input, DType::BFloat16);
        const TensorType result = rewriter.graph.type(id);
        return rewriter.graph.add(node->op, node->inputs, node->attributes, {result}).front();
      }));
}

}  // namespace aoe::graph::passes
