#include "compiler/cpu/map_reduce/chain.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/cpu/pointwise.h"

namespace aoe::compiler::cpu::map_reduce {
namespace {

using graph::Formula;
using graph::Primitive;
using graph::ValueId;

/// A value that takes this many instructions is cheaper to reload than to recompute.
constexpr std::int64_t kCostly = 10;
/// A row of up to this many vectors is too short for a loop of its own.
constexpr std::int64_t kShortRow = 8;

std::int64_t cost_of(const Formula& formula) {
  std::int64_t cost = formula.operands.empty() ? 0 : 1;
  const Primitive kind = formula.primitive;
  if (is_function(kind) || kind == Primitive::Div || kind == Primitive::Sqrt) cost = 14;
  for (const Formula& operand : formula.operands) cost += cost_of(operand);
  return cost;
}

std::int64_t cost_of(const graph::Node* node) {
  if (node == nullptr) return 1;
  if (node->op == graph::Opcode::Uniform) return kCostly;
  const auto& formula = graph::operator_of(node->op).formula;
  return formula ? cost_of(*formula) : 1;
}

AxisSet strided_axes(const Chain& chain, ValueId id, graph::Dims graph::ChainAxis::* steps) {
  AxisSet set = 0;
  for (std::size_t axis = 0; axis < chain.axes.size(); ++axis) {
    if ((chain.axes[axis].*steps)[id] != 0) set |= 1U << axis;
  }
  return set;
}

void find_variation(Chain& chain, AxisSet reduced) {
  chain.varies.assign(chain.graph.values.size(), 0);
  for (const ValueId id : chain.graph.inputs) {
    chain.varies[id] = strided_axes(chain, id, &graph::ChainAxis::strides);
  }
  for (const graph::Node& node : chain.graph.nodes) {
    const ValueId id = node.outputs[0];
    AxisSet set = strided_axes(chain, id, &graph::ChainAxis::steps);
    for (const ValueId operand : node.inputs) set |= chain.varies[operand];
    chain.varies[id] = chain.is_reduction(id) ? ((1U << chain.axes.size()) - 1) & ~reduced : set;
  }
}

/// The pass axis of a chain with no reduction. It is the innermost axis, unless the next one saves
/// loop overhead or lets costly values be hoisted.
std::size_t choose_pass_axis(const Chain& chain) {
  const std::size_t last = chain.axes.size() - 1;
  if (chain.axes[last - 1].extent == 1) return last;
  const auto same_in_every_row = [&](const graph::Node& node) {
    return chain.varies[node.outputs[0]] >> (last - 1) == 2 && cost_of(&node) >= kCostly;
  };
  const bool across =
      chain.units(last) <= kShortRow || std::ranges::any_of(chain.graph.nodes, same_in_every_row);
  return across ? last - 1 : last;
}

void find_passes(Chain& chain) {
  const graph::Graph& graph = chain.graph;
  const std::vector<std::size_t> level = analysis::reduction_levels(graph);
  std::vector<bool> needed(graph.values.size());
  for (const ValueId id : graph.outputs) needed[id] = true;
  chain.passes.resize(1);
  for (std::size_t n = graph.nodes.size(); n-- > 0;) {
    const graph::Node* node = &graph.nodes[n];
    const ValueId id = node->outputs[0];
    if (!needed[id]) continue;
    for (const ValueId operand : node->inputs) needed[operand] = true;
    if (!chain.is_reduction(id)) continue;
    chain.passes.resize(std::max(chain.passes.size(), level[id]));
    chain.passes[level[id] - 1].reductions.push_back(id);
    chain.passes[level[id] - 1].targets.push_back(node->inputs[0]);
  }
  std::vector<ValueId> outputs;
  for (const ValueId id : graph.outputs) {
    if ((strided_axes(chain, id, &graph::ChainAxis::strides) & axis_set(chain.pass_axes)) == 0) {
      chain.reduced_outputs.push_back(id);
    } else {
      outputs.push_back(id);
      chain.passes.resize(std::max(chain.passes.size(), level[id] + 1));
    }
  }
  Pass& last = chain.passes.back();
  last.outputs = outputs;
  last.targets.insert(last.targets.end(), outputs.begin(), outputs.end());
}

void find_reuse_and_cost(Chain& chain) {
  constexpr std::size_t kNever = std::numeric_limits<std::size_t>::max();
  std::vector<std::size_t> first_pass(chain.graph.values.size(), kNever);
  for (std::size_t p = 0; p < chain.passes.size(); ++p) {
    Pass& pass = chain.passes[p];
    pass.cost = std::ssize(pass.targets);
    std::vector<bool> seen(first_pass.size());
    for (std::vector<ValueId> open = pass.targets; !open.empty();) {
      const ValueId id = open.back();
      open.pop_back();
      if (seen[id] || (chain.varies[id] & axis_set(chain.pass_axes)) == 0) continue;
      seen[id] = true;
      const graph::Node* node = chain.producer(id);
      const bool innermost = (chain.varies[id] >> chain.pass_axes.back() & 1U) != 0;
      if (first_pass[id] < p && innermost && cost_of(node) >= kCostly) {
        std::vector<ValueId>& reused = chain.passes[first_pass[id]].reused;
        if (std::ranges::count(reused, id) == 0) reused.push_back(id);
        ++pass.cost;
        continue;
      }
      first_pass[id] = std::min(first_pass[id], p);
      pass.cost += cost_of(node);
      if (node != nullptr) open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    }
  }
}

}  // namespace

Chain::Chain(graph::Subgraph subgraph, std::int64_t vector_lanes)
    : graph(std::move(subgraph)), lanes(vector_lanes), axes(graph::merged_axes(graph)) {
  // Add axes of extent 1 in front, so that there is always an outer axis and a pass axis.
  const graph::Dims none(graph.values.size(), 0);
  axes.insert(axes.begin(), axes.empty() ? 2 : 1, {1, false, none, none});
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].reduced) pass_axes.push_back(axis);
  }
  find_variation(*this, axis_set(pass_axes));
  if (pass_axes.empty()) pass_axes.push_back(choose_pass_axis(*this));
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (std::ranges::count(pass_axes, axis) == 0) outer_axes.push_back(axis);
  }
  find_passes(*this);
  find_reuse_and_cost(*this);
}

std::int64_t Chain::units(const std::vector<std::size_t>& some) const {
  std::int64_t product = 1;
  for (const std::size_t axis : some) product *= units(axis);
  return product;
}

ir::Expr Chain::actual_units(const std::vector<std::size_t>& some) const {
  ir::Expr product = 1;
  for (const std::size_t axis : some)
    product = product * block_count(loop_extent(axes[axis]), unit(axis));
  return product;
}

ir::Expr Chain::stride(std::size_t axis, ValueId buffer) const {
  const std::int64_t typical = axes[axis].strides[buffer];
  const bool dense = typical != 0 && std::ranges::count(copies, buffer) > 0;
  return dense ? dense_elements(axes, buffer, typical) : loop_stride(axes[axis], buffer);
}

bool Chain::is_sum(ValueId reduction) const {
  return producer(reduction)->op == graph::Opcode::Sum;
}

double Chain::identity(ValueId reduction) const {
  return is_sum(reduction) ? 0 : -std::numeric_limits<double>::infinity();
}

std::vector<ValueId> Chain::invariants(std::span<const ValueId> targets, AxisSet loops) const {
  std::vector<ValueId> found;
  std::vector<bool> seen(varies.size());
  for (std::vector<ValueId> open(targets.begin(), targets.end()); !open.empty();) {
    const ValueId id = open.back();
    open.pop_back();
    if (seen[id]) continue;
    seen[id] = true;
    const graph::Node* node = producer(id);
    if ((varies[id] & loops) == 0) {
      found.push_back(id);
    } else if (node != nullptr) {
      open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  return found;
}

ir::Expr dense_elements(std::span<const graph::ChainAxis> axes, ValueId buffer,
                        std::int64_t stride) {
  ir::Expr product = 1;
  for (const graph::ChainAxis& axis : axes) {
    if (axis.strides[buffer] != 0 && axis.strides[buffer] < stride)
      product = product * loop_extent(axis);
  }
  return product;
}

AxisSet axis_set(const std::vector<std::size_t>& axes) {
  AxisSet set = 0;
  for (const std::size_t axis : axes) set |= 1U << axis;
  return set;
}

}  // namespace aoe::compiler::cpu::map_reduce
