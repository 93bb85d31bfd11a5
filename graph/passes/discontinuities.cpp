#include "graph/passes/discontinuities.h"

#include <algorithm>

namespace aoe::graph::passes {
namespace {

bool is_discontinuous_in(const Graph& graph, const Node& node, std::size_t operand,
                         const std::vector<bool>& used) {
  const std::vector<std::size_t>& operands = operator_of(node.op).discontinuous_in;
  if (!operands.empty()) return std::ranges::count(operands, operand) > 0;
  const auto is_used_integer = [&](ValueId id) {
    return used[id] && !is_float(graph.type(id).dtype);
  };
  return node.op != Opcode::Isnan && std::ranges::any_of(node.outputs, is_used_integer);
}

/// Whether the node computes no sum, so that its result is defined to the last bit.
bool is_independent_of_sum_order(const Node& node) {
  const OpKind kind = kind_of(node);
  return kind == OpKind::Pointwise || kind == OpKind::Alias || node.op == Opcode::Amax ||
         node.op == Opcode::MaxPool || node.op == Opcode::Take;
}

}  // namespace

std::vector<bool> find_values_feeding_discontinuities(const Graph& graph) {
  std::vector<bool> feeds(graph.values.size());
  std::vector<bool> used(graph.values.size());
  for (const ValueId id : graph.outputs) used[id] = true;
  for (std::size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    const bool passes_on =
        std::ranges::any_of(node.outputs, [&](ValueId id) { return feeds[id]; }) &&
        is_independent_of_sum_order(node);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (passes_on || is_discontinuous_in(graph, node, i, used)) feeds[node.inputs[i]] = true;
      used[node.inputs[i]] = true;
    }
  }
  return feeds;
}

}  // namespace aoe::graph::passes
