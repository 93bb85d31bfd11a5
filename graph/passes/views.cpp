// Merges views, and moves pointwise operators across them so that they can fuse.
#include <algorithm>
#include <utility>

#include "graph/analysis/fusion.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/quantization.h"
#include "graph/shapes.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// Adds a view of `x`, merged with as many of the views that produce `x` as possible.
ValueId merged_view(Rewriter& rewriter, ValueId x, View mapping) {
  while (const auto inner = rewriter.producer(x, Opcode::View)) {
    auto both = compose(view_of(rewriter.graph, *inner), mapping);
    if (!both) break;
    mapping = std::move(*both);
    x = inner->inputs[0];
  }
  return view(rewriter.graph, x, std::move(mapping));
}

std::optional<ValueId> tidy_view(Rewriter& rewriter, const Node& node) {
  const View mapping = view_of(rewriter.graph, node);
  const ValueId x = node.inputs[0];
  const auto inner = rewriter.producer(x, Opcode::View);
  if (inner && compose(view_of(rewriter.graph, *inner), mapping))
    return merged_view(rewriter, x, mapping);
  return mapping == row_major(rewriter.shape(x)) ? std::optional{x} : std::nullopt;
}

std::optional<ValueId> tidy_pointwise(Rewriter& rewriter, Node node) {
  const TensorType type = rewriter.graph.type(node.outputs[0]);
  bool changed = false;
  for (ValueId& id : node.inputs) {
    const auto mapping = rewriter.producer(id, Opcode::View);
    if (!mapping || !rewriter.literal(mapping->inputs[0])) continue;
    id = mapping->inputs[0];
    changed = true;
  }
  const TensorType& first = rewriter.graph.type(node.inputs[0]);
  if (node.op == Opcode::Copy && first.shape == type.shape && first.dtype == type.dtype)
    return node.inputs[0];
  if (!changed) return std::nullopt;
  return rewriter.graph.add(node.op, node.inputs, node.attributes, {type}).front();
}

std::optional<ValueId> tidy_value(Rewriter& rewriter, ValueId id) {
  Node node = *rewriter.producer(id);
  const OpKind kind = kind_of(node);
  if (kind == OpKind::Opaque) return std::nullopt;
  const TensorType type = rewriter.graph.type(id);
  const auto empty = [&](ValueId value) { return rewriter.graph.type(value).elements() == 0; };
  if (empty(id) || std::ranges::any_of(node.inputs, empty)) {
    if (node.op == Opcode::Concat && !empty(id)) {
      std::erase_if(node.inputs, empty);
      return concat(rewriter.graph, node.inputs, node.ints("axis")[0]);
    }
    // Any other operator on empty tensors is an empty sum, which is zero.
    return rewriter.graph.add(Opcode::Copy, {rewriter.graph.constant(0)}, {}, {type}).front();
  }
  if (node.op == Opcode::View) return tidy_view(rewriter, node);
  return kind == OpKind::Pointwise ? tidy_pointwise(rewriter, std::move(node)) : std::nullopt;
}

/// The view that undoes a reshape or a transpose.
std::optional<View> inverse(const View& mapping, const Dims& from) {
  const auto order = dense_order(mapping, contiguous(from).elements());
  if (!order) return std::nullopt;
  const View positions = row_major(mapping.shape);
  View sorted;
  for (const std::int64_t axis : *order) {
    sorted.shape.push_back(mapping.shape[axis]);
    sorted.strides.push_back(positions.strides[axis]);
  }
  return compose(sorted, row_major(from));
}

/// Whether a pointwise reader of `id` would join the kernel that computes it.
bool would_fuse(Rewriter& rewriter, ValueId id) {
  const auto node = rewriter.exclusive_producer(id);
  return node && !rewriter.is_constant(id) &&
         (kind_of(*node) == OpKind::Pointwise || takes_epilogue(*node));
}

std::optional<ValueId> sink_through(Rewriter& rewriter, Node node, const Node& view_node) {
  const TensorType type = rewriter.graph.type(node.outputs[0]);
  const View mapping = view_of(rewriter.graph, view_node);
  const Dims from = rewriter.shape(view_node.inputs[0]);
  const auto back = inverse(mapping, from);
  if (!back || mapping.shape != type.shape || !would_fuse(rewriter, view_node.inputs[0]))
    return std::nullopt;
  const bool is_sums = is_integer_product(*rewriter.producer(view_node.inputs[0]));
  for (ValueId& id : node.inputs) {
    if (rewriter.graph.type(id).rank() == 0) continue;
    const auto moved_view = operand_view(rewriter.shape(id), type.shape, *back);
    // If another operand could fuse on this side of the view, moving the node gains nothing.
    if (!moved_view || would_fuse(rewriter, id)) return std::nullopt;
    if (!is_float(rewriter.graph.type(id).dtype) && !has_zero_point(node) && !is_sums)
      return std::nullopt;
    id = merged_view(rewriter, id, *moved_view);
  }
  const ValueId moved =
      rewriter.graph.add(node.op, node.inputs, node.attributes, {contiguous(from, type.dtype)})
          .front();
  return view(rewriter.graph, moved, mapping);
}

/// Whether `id` is a reduction of a value of `shape`, or is made from one by a few pointwise nodes.
bool follows_reduction(Rewriter& rewriter, ValueId id, const Dims& shape, int steps = 0) {
  constexpr int kMaxDistance = 6;
  const auto node = steps < kMaxDistance ? rewriter.producer(id) : std::nullopt;
  if (node && kind_of(*node) == OpKind::Reduction) return rewriter.shape(node->inputs[0]) == shape;
  return node && kind_of(*node) == OpKind::Pointwise &&
         std::ranges::any_of(node->inputs, [&](ValueId operand) {
           return follows_reduction(rewriter, operand, shape, steps + 1);
         });
}

/// Autograd expands the gradient of a mean, which would cut the gradient of a norm in two.
std::optional<ValueId> skip_broadcast(Rewriter& rewriter, Node node) {
  const TensorType type = rewriter.graph.type(node.outputs[0]);
  for (ValueId& id : node.inputs) {
    const auto expanded = rewriter.producer(id, Opcode::View);
    if (!expanded) continue;
    const ValueId source = expanded->inputs[0];
    const Dims from = rewriter.shape(source);
    if (view_of(rewriter.graph, *expanded) != View{type.shape, row_major(from).strides} ||
        broadcast(from, type.shape) != type.shape ||
        !follows_reduction(rewriter, source, type.shape)) {
      continue;
    }
    id = source;
    return rewriter.graph.add(node.op, node.inputs, node.attributes, {type}).front();
  }
  return std::nullopt;
}

}  // namespace

Graph tidy(const Graph& graph) { return Rewriter::apply(graph, tidy_value); }

Graph sink_views(const Graph& graph) {
  return tidy(Rewriter::apply(graph, [](Rewriter& rewriter, ValueId id) -> std::optional<ValueId> {
    const Node node = *rewriter.producer(id);
    if (kind_of(node) != OpKind::Pointwise) return std::nullopt;
    for (const ValueId operand : node.inputs) {
      const auto view_node = rewriter.exclusive_producer(operand, Opcode::View);
      if (const auto moved = view_node ? sink_through(rewriter, node, *view_node) : std::nullopt)
        return moved;
    }
    return skip_broadcast(rewriter, node);
  }));
}

}  // namespace aoe::graph::passes
