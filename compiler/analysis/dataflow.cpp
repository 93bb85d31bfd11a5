#include "compiler/analysis/dataflow.h"

#include <algorithm>

#include "graph/analysis/chain.h"

namespace aoe::compiler::analysis {

const graph::Node* producer_of(const graph::Graph& graph, graph::ValueId id) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const graph::Node& node) {
    return std::ranges::count(node.outputs, id) > 0;
  });
  return found == graph.nodes.end() ? nullptr : &*found;
}

bool is_reduction(const graph::Graph& graph, graph::ValueId id) {
  const graph::Node* node = producer_of(graph, id);
  return node != nullptr && graph::reduces(graph, *node);
}

std::vector<std::size_t> reduction_levels(const graph::Graph& chain) {
  std::vector<std::size_t> levels(chain.values.size());
  for (const graph::Node& node : chain.nodes) {
    std::size_t& level = levels[node.outputs[0]];
    for (const graph::ValueId operand : node.inputs) level = std::max(level, levels[operand]);
    if (graph::reduces(chain, node)) ++level;
  }
  return levels;
}

bool is_comparison(const graph::Formula& formula) {
  using graph::Primitive;
  return formula.primitive == Primitive::Less || formula.primitive == Primitive::LessEqual ||
         formula.primitive == Primitive::Equal;
}

}  // namespace aoe::compiler::analysis
