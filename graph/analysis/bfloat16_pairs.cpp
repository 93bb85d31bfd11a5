#include "graph/analysis/bfloat16_pairs.h"

namespace aoe::graph {

std::optional<std::array<std::size_t, 2>> bfloat16_pair_axes(const Graph& graph, const Node& node) {
  if (kind_of(node) != OpKind::Contraction) return std::nullopt;
  const Dims& first = graph.type(node.inputs[0]).shape;
  std::array<std::size_t, 2> axes{0, 0};
  std::int64_t groups = 1;
  if (node.op == Opcode::Matmul) {
    axes = {first.size() - 1, first.size() - 2};
  } else if (node.op != Opcode::ConvWeightGrad) {
    axes = {1, node.op == Opcode::Conv ? 1U : 0U};
    groups = node.ints("groups")[0];
  }
  return first[axes[0]] / groups % 2 == 0 ? std::optional{axes} : std::nullopt;
}

}  // namespace aoe::graph
