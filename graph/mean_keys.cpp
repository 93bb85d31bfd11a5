#include "graph/mean_keys.h"

#include <cmath>
#include <optional>
#include <vector>

namespace aoe::graph {

Graph with_means_as_products(Graph graph) {
  std::vector<std::optional<std::size_t>> producers(graph.values.size());
  std::vector<std::size_t> uses(graph.values.size());
  const std::size_t count = graph.nodes.size();
  for (std::size_t n = 0; n < count; ++n) {
    for (const ValueId id : graph.nodes[n].outputs) producers[id] = n;
    for (const ValueId id : graph.nodes[n].inputs) ++uses[id];
  }
  const auto made_by = [&](ValueId id, std::string_view op) {
    return producers[id] && graph.nodes[*producers[id]].op == op;
  };
  for (std::size_t n = 0; n < count; ++n) {
    if (graph.nodes[n].op != "div") continue;
    const ValueId total = graph.nodes[n].inputs[0];
    const ValueId divisor = graph.nodes[n].inputs[1];
    if (!made_by(total, "sum") || !made_by(divisor, "constant") ||
        !is_float(graph.type(graph.nodes[n].outputs[0]).dtype)) {
      continue;
    }
    Node& constant = graph.nodes[*producers[divisor]];
    const double terms = constant.real("value");
    if (terms != std::floor(terms)) continue;
    graph.nodes[n].op = "mul";
    if (uses[divisor] == 1) {
      constant.attributes["value"] = 1 / terms;
    } else {
      const ValueId factor = graph.constant(1 / terms);
      graph.nodes[n].inputs[1] = factor;
    }
  }
  return graph;
}

}  // namespace aoe::graph
