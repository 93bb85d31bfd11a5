#include "graph/passes/discontinuities.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "graph/operators.h"

namespace aoe::graph::passes {
namespace {

bool jumps_in(const Graph& graph, const Node& node, std::size_t operand,
              const std::vector<bool>& used) {
  // For each operator, a bit for each operand. A pole, or the edge of a domain, counts as a jump.
  static const std::map<std::string_view, unsigned> operands{
      {"floor", 1},
      {"ceil", 1},
      {"trunc", 1},
      {"round", 1},
      {"sign", 1},
      {"fmod", 3},
      {"remainder", 3},
      {"eq", 3},
      {"ne", 3},
      {"lt", 3},
      {"le", 3},
      {"gt", 3},
      {"ge", 3},
      {"where", 1},
      {"masked_fill", 2},
      {"threshold", 3},
      {"div", 2},
      {"reciprocal", 1},
      {"sqrt", 1},
      {"rsqrt", 1},
      {"log", 1},
      {"log1p", 1},
      {"leaky_relu_backward", 2},
      {"threshold_backward", 6},
      {"hardtanh_backward", 14},
      {"hardsigmoid_backward", 2},
      {"hardswish_backward", 2},
  };
  if (const auto found = operands.find(node.op); found != operands.end()) {
    return (found->second >> operand & 1U) != 0;
  }
  const auto whole = [&](ValueId id) { return used[id] && !is_float(graph.type(id).dtype); };
  return node.op != "isnan" && std::ranges::any_of(node.outputs, whole);
}

/// Whether each element of the result is a function of a few elements of the operands.
bool adds_no_sum(const Node& node) {
  const OpKind kind = kind_of(node);
  return kind == OpKind::Pointwise || kind == OpKind::Alias || node.op == "amax" ||
         node.op == "max_pool" || node.op == "take";
}

}  // namespace

std::vector<bool> find_values_before_jumps(const Graph& graph) {
  std::vector<bool> before(graph.values.size());
  std::vector<bool> used(graph.values.size());
  for (const ValueId id : graph.outputs) used[id] = true;
  for (std::size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    const bool passes_on =
        std::ranges::any_of(node.outputs, [&](ValueId id) { return before[id]; }) &&
        adds_no_sum(node);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (passes_on || jumps_in(graph, node, i, used)) before[node.inputs[i]] = true;
      used[node.inputs[i]] = true;
    }
  }
  return before;
}

}  // namespace aoe::graph::passes
