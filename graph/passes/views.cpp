#include <algorithm>
#include <utility>

#include "graph/domain.h"
#include "graph/operators.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// `view`, reaching through as many of the views behind `x` as one can.
ValueId merged_view(Rewriter& to, ValueId x, View seen) {
  while (const auto inner = to.producer(x, "view")) {
    auto both = compose(view_of(to.graph, *inner), seen);
    if (!both) break;
    seen = std::move(*both);
    x = inner->inputs[0];
  }
  return view(to.graph, x, std::move(seen));
}

std::optional<ValueId> tidy_view(Rewriter& to, const Node& node) {
  const View seen = view_of(to.graph, node);
  const ValueId x = node.inputs[0];
  const auto inner = to.producer(x, "view");
  if (inner ? compose(view_of(to.graph, *inner), seen).has_value() : false)
    return merged_view(to, x, seen);
  return seen == row_major(to.shape(x)) ? std::optional{x} : std::nullopt;
}

std::optional<ValueId> tidy_pointwise(Rewriter& to, Node node) {
  const TensorType type = to.graph.type(node.outputs[0]);
  bool changed = false;
  for (ValueId& id : node.inputs) {
    const auto seen = to.producer(id, "view");
    if (!seen || !to.number(seen->inputs[0])) continue;
    id = seen->inputs[0];
    changed = true;
  }
  const TensorType& first = to.graph.type(node.inputs[0]);
  if (node.op == "copy" && first.shape == type.shape && first.dtype == type.dtype)
    return node.inputs[0];
  if (!changed) return std::nullopt;
  return to.graph.add(node.op, node.inputs, node.attributes, {type}).front();
}

std::optional<ValueId> tidy_value(Rewriter& to, ValueId id) {
  Node node = *to.producer(id);
  const OpKind kind = kind_of(node);
  if (kind == OpKind::Opaque) return std::nullopt;
  const TensorType type = to.graph.type(id);
  const auto empty = [&](ValueId value) { return to.graph.type(value).elements() == 0; };
  if (empty(id) || std::ranges::any_of(node.inputs, empty)) {
    if (node.op == "concat" && !empty(id)) {
      std::erase_if(node.inputs, empty);
      return concat(to.graph, node.inputs, node.ints("axis")[0]);
    }
    // What is left of any other operator is a sum of nothing.
    return to.graph.add("copy", {to.graph.constant(0)}, {}, {type}).front();
  }
  if (node.op == "view") return tidy_view(to, node);
  return kind == OpKind::Pointwise ? tidy_pointwise(to, std::move(node)) : std::nullopt;
}

/// The view that undoes a reshape or a transpose.
std::optional<View> inverse(const View& seen, const Dims& from) {
  const auto order = dense_order(seen, contiguous(from).elements());
  if (!order) return std::nullopt;
  const View positions = row_major(seen.shape);
  View sorted;
  for (const std::int64_t axis : *order) {
    sorted.shape.push_back(seen.shape[axis]);
    sorted.strides.push_back(positions.strides[axis]);
  }
  return compose(sorted, row_major(from));
}

/// An operand that broadcasts to `shape`, as the far side of the view that `back` undoes sees it.
std::optional<View> carried_back(const Dims& operand, const Dims& shape, const View& back) {
  auto seen = compose({shape, row_major(operand).strides}, back);
  for (std::size_t axis = 0; seen && axis < seen->shape.size(); ++axis) {
    if (seen->strides[axis] == 0) seen->shape[axis] = 1;
  }
  return seen;
}

/// Whether a pointwise reader of `id` would join the kernel that computes it.
bool invites_fusion(Rewriter& to, ValueId id) {
  const auto node = to.own(id);
  return node && !to.fixed(id) && (kind_of(*node) == OpKind::Pointwise || takes_epilogue(*node));
}

std::optional<ValueId> sink_through(Rewriter& to, Node node, const Node& parting) {
  const TensorType type = to.graph.type(node.outputs[0]);
  const View seen = view_of(to.graph, parting);
  const Dims from = to.shape(parting.inputs[0]);
  const auto back = inverse(seen, from);
  if (!back || seen.shape != type.shape || !invites_fusion(to, parting.inputs[0]))
    return std::nullopt;
  for (ValueId& id : node.inputs) {
    if (to.graph.type(id).rank() == 0) continue;
    const auto carried = carried_back(to.shape(id), type.shape, *back);
    // Leaving a neighbour on this side of the view would only move the cut.
    if (!carried || invites_fusion(to, id) || !is_float(to.graph.type(id).dtype))
      return std::nullopt;
    id = merged_view(to, id, *carried);
  }
  const ValueId moved =
      to.graph.add(node.op, node.inputs, node.attributes, {contiguous(from, type.dtype)}).front();
  return view(to.graph, moved, seen);
}

}  // namespace

Graph tidy(const Graph& graph) { return Rewriter::apply(graph, tidy_value); }

Graph sink_views(const Graph& graph) {
  return tidy(Rewriter::apply(graph, [](Rewriter& to, ValueId id) -> std::optional<ValueId> {
    const Node node = *to.producer(id);
    if (kind_of(node) != OpKind::Pointwise) return std::nullopt;
    for (const ValueId operand : node.inputs) {
      const auto parting = to.own(operand, "view");
      if (const auto moved = parting ? sink_through(to, node, *parting) : std::nullopt)
        return moved;
    }
    return std::nullopt;
  }));
}

}  // namespace aoe::graph::passes
