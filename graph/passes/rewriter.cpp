#include "graph/passes/rewriter.h"

#include <algorithm>
#include <utility>

#include "graph/operators.h"
#include "graph/passes/discontinuities.h"

namespace aoe::graph::passes {
namespace {

/// Counts only the nodes that are needed, which are marked in `live`.
std::vector<std::size_t> count_uses(const Graph& graph, std::vector<bool>& live) {
  std::vector<std::size_t> uses(graph.values.size());
  live.assign(graph.nodes.size(), false);
  for (const ValueId id : graph.outputs) ++uses[id];
  for (std::size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    live[n] = std::ranges::any_of(node.outputs, [&](ValueId id) { return uses[id] > 0; }) ||
              kind_of(node) == OpKind::Opaque;
    if (!live[n]) continue;
    for (const ValueId id : node.inputs) ++uses[id];
  }
  return uses;
}

}  // namespace

Graph copy_inputs(const Graph& from, std::vector<ValueId>& renamed) {
  Graph to;
  renamed.assign(from.values.size(), 0);
  for (const ValueId id : from.inputs) {
    renamed[id] = to.values.size();
    to.inputs.push_back(to.values.size());
    to.values.push_back(from.values[id]);
  }
  return to;
}

void copy_node(const Graph& from, Node node, Graph& to, std::vector<ValueId>& renamed) {
  for (ValueId& id : node.inputs) id = renamed[id];
  for (ValueId& id : node.outputs) {
    to.values.push_back(from.values[id]);
    renamed[id] = to.values.size() - 1;
    id = renamed[id];
  }
  to.nodes.push_back(std::move(node));
}

Graph Rewriter::apply(const Graph& from, const Rule& rule) {
  std::vector<bool> live;
  const std::vector<std::size_t> uses = count_uses(from, live);
  const std::vector<bool> before_jumps = find_values_before_jumps(from);
  std::vector<ValueId> renamed;
  Rewriter to;
  to.graph = copy_inputs(from, renamed);
  for (const ValueId id : from.inputs) to.facts(renamed[id]).uses = uses[id];
  bool changed = false;
  for (std::size_t n = 0; n < from.nodes.size(); ++n) {
    if (!live[n]) continue;
    const Node& node = from.nodes[n];
    copy_node(from, node, to.graph, renamed);
    for (const ValueId id : node.outputs) {
      Facts& facts = to.facts(renamed[id]);
      facts.uses = uses[id];
      facts.before_jump = before_jumps[id];
    }
    if (!rule || node.outputs.size() != 1) continue;
    const ValueId id = node.outputs[0];
    const std::optional<ValueId> stand_in = rule(to, renamed[id]);
    if (!stand_in || *stand_in == renamed[id]) continue;
    // An operand that stands in for its reader loses that reader's use.
    const auto lost =
        static_cast<std::size_t>(std::ranges::count(to.producer(renamed[id])->inputs, *stand_in));
    Facts& facts = to.facts(*stand_in);
    facts.uses = std::max(facts.uses.value_or(0), lost) - lost + uses[id];
    renamed[id] = *stand_in;
    changed = true;
  }
  for (const ValueId id : from.outputs) to.graph.outputs.push_back(renamed[id]);
  return changed ? apply(to.graph, {}) : std::move(to.graph);
}

Rewriter::Facts& Rewriter::facts(ValueId id) {
  for (ValueId next = facts_.size(); next < graph.values.size(); ++next) {
    facts_.push_back({.fixed = graph.values[next].role == Role::Constant});
  }
  for (; known_nodes_ < graph.nodes.size(); ++known_nodes_) {
    const Node& node = graph.nodes[known_nodes_];
    const bool fixed =
        kind_of(node) != OpKind::Opaque &&
        std::ranges::all_of(node.inputs, [&](ValueId in) { return facts_[in].fixed; });
    for (const ValueId out : node.outputs) facts_[out] = {.producer = known_nodes_, .fixed = fixed};
  }
  return facts_[id];
}

std::optional<Node> Rewriter::producer(ValueId id) {
  const std::optional<std::size_t> n = facts(id).producer;
  return n ? std::optional{graph.nodes[*n]} : std::nullopt;
}

std::optional<Node> Rewriter::producer(ValueId id, std::string_view op) {
  const std::optional<std::size_t> n = facts(id).producer;
  return n && graph.nodes[*n].op == op ? producer(id) : std::nullopt;
}

std::optional<Node> Rewriter::own(ValueId id, std::string_view op, std::size_t count) {
  return uses(id) == count ? producer(id, op) : std::nullopt;
}

std::optional<Node> Rewriter::own(ValueId id) {
  return uses(id) == 1 ? producer(id) : std::nullopt;
}

std::size_t Rewriter::uses(ValueId id) { return facts(id).uses.value_or(1); }

bool Rewriter::fixed(ValueId id) { return facts(id).fixed; }

bool Rewriter::before_jump(ValueId id) { return facts(id).before_jump; }

std::optional<double> Rewriter::number(ValueId id) {
  const std::optional<Node> node = producer(id, "constant");
  return node ? std::optional{node->real("value")} : std::nullopt;
}

}  // namespace aoe::graph::passes
