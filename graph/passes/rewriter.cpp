#include "graph/passes/rewriter.h"

#include <algorithm>
#include <utility>

#include "graph/passes/discontinuities.h"

namespace aoe::graph::passes {
namespace {

/// Counts the uses by live nodes and by outputs, and marks the live nodes in `live`.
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

/// Labels the nodes from `first` on, which a rule added in place of the node before them. A heavy
/// one takes the label of the nearest heavy node that the rule can have absorbed, so that a
/// convolution keeps its name when a norm is folded into it.
void label_replacement(Rewriter& to, std::size_t first) {
  const Node replaced = to.graph.nodes[first - 1];
  const auto heavy = std::find_if(to.graph.nodes.begin() + static_cast<std::ptrdiff_t>(first),
                                  to.graph.nodes.end(), [](const Node& n) { return is_heavy(n); });
  if (heavy != to.graph.nodes.end()) {
    constexpr std::size_t kMostNodes = 16;
    std::vector<Node> near{replaced};
    for (std::size_t i = 0; i < std::min(near.size(), kMostNodes) && !heavy->label.name; ++i) {
      if (is_heavy(near[i])) heavy->label = near[i].label;
      for (const ValueId id : std::vector(near[i].inputs)) {
        if (std::optional<Node> node = to.exclusive_producer(id)) near.push_back(std::move(*node));
      }
    }
  }
  to.graph.label_nodes(first, replaced.label);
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
  const std::vector<bool> sensitive = find_values_feeding_discontinuities(from);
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
      facts.feeds_discontinuity = sensitive[id];
    }
    if (!rule || node.outputs.size() != 1) continue;
    const ValueId id = node.outputs[0];
    const std::size_t first_added = to.graph.nodes.size();
    const std::optional<ValueId> replacement = rule(to, renamed[id]);
    if (to.graph.nodes.size() > first_added) label_replacement(to, first_added);
    if (!replacement || *replacement == renamed[id]) continue;
    // If the replacement is an operand of the replaced node, it loses that node's use.
    const auto lost = static_cast<std::size_t>(
        std::ranges::count(to.producer(renamed[id])->inputs, *replacement));
    Facts& facts = to.facts(*replacement);
    facts.uses = std::max(facts.uses.value_or(0), lost) - lost + uses[id];
    renamed[id] = *replacement;
    changed = true;
  }
  for (const ValueId id : from.outputs) to.graph.outputs.push_back(renamed[id]);
  return changed ? apply(to.graph, {}) : std::move(to.graph);
}

Rewriter::Facts& Rewriter::facts(ValueId id) {
  for (ValueId next = facts_.size(); next < graph.values.size(); ++next) {
    facts_.push_back({.is_constant = graph.values[next].role == Role::Constant});
  }
  for (; known_nodes_ < graph.nodes.size(); ++known_nodes_) {
    const Node& node = graph.nodes[known_nodes_];
    const bool constant =
        kind_of(node) != OpKind::Opaque &&
        std::ranges::all_of(node.inputs, [&](ValueId in) { return facts_[in].is_constant; });
    for (const ValueId out : node.outputs)
      facts_[out] = {.producer = known_nodes_, .is_constant = constant};
  }
  return facts_[id];
}

std::optional<Node> Rewriter::producer(ValueId id) {
  const std::optional<std::size_t> n = facts(id).producer;
  return n ? std::optional{graph.nodes[*n]} : std::nullopt;
}

std::optional<Node> Rewriter::producer(ValueId id, Opcode op) {
  const std::optional<std::size_t> n = facts(id).producer;
  return n && graph.nodes[*n].op == op ? producer(id) : std::nullopt;
}

std::optional<Node> Rewriter::exclusive_producer(ValueId id, Opcode op, std::size_t count) {
  return uses(id) == count ? producer(id, op) : std::nullopt;
}

std::optional<Node> Rewriter::exclusive_producer(ValueId id) {
  return uses(id) == 1 ? producer(id) : std::nullopt;
}

std::size_t Rewriter::uses(ValueId id) { return facts(id).uses.value_or(1); }

bool Rewriter::is_constant(ValueId id) { return facts(id).is_constant; }

bool Rewriter::feeds_discontinuity(ValueId id) { return facts(id).feeds_discontinuity; }

std::optional<double> Rewriter::literal(ValueId id) {
  const std::optional<Node> node = producer(id, Opcode::Constant);
  return node ? std::optional{node->real("value")} : std::nullopt;
}

}  // namespace aoe::graph::passes
