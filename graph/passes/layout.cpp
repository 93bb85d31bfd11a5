#include "graph/passes/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "graph/analysis/resampling.h"
#include "graph/passes/rewriter.h"
#include "graph/shapes.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// Axes, outermost first.
using Order = Dims;

Dims dense_strides(const Dims& shape, const Order& order) {
  Dims strides(shape.size(), 0);
  std::int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    if (shape[order[i]] > 1) strides[order[i]] = stride;
    stride *= std::max<std::int64_t>(shape[order[i]], 1);
  }
  return strides;
}

/// The order of the axes by their strides. An axis with stride 0 stays just inside the one before
/// it.
Order order_of(Dims strides) {
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] == 0) strides[axis] = axis == 0 ? kMaxElements : strides[axis - 1];
  }
  Order order = all_axes(strides.size());
  std::ranges::stable_sort(order, std::greater<>(),
                           [&](std::int64_t axis) { return strides[axis]; });
  return order;
}

/// The order in which a view walks the axes of its operand, when the view's own axes are in
/// `view_order`.
Order order_for(const Dims& shape, const View& mapping, const Order& view_order) {
  const Dims steps = row_major(shape).strides;
  Order order;
  const auto append = [&](std::size_t axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(static_cast<std::int64_t>(axis));
  };
  for (const std::int64_t outer : view_order) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (mapping.strides[outer] < steps[axis] * shape[axis] &&
          steps[axis] < mapping.strides[outer] * mapping.shape[outer])
        append(axis);
    }
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) append(axis);
  return order;
}

/// For each value, whether it can be computed once: it depends only on weights, or it depends on
/// nothing and feeds such a value.
std::vector<bool> find_constants(const Graph& graph, const std::set<std::int64_t>& open_extents) {
  const auto is_open = [&](std::int64_t extent) { return open_extents.contains(extent); };
  std::vector<bool> constant(graph.values.size());
  std::vector<bool> varies(graph.values.size());
  for (const ValueId id : graph.inputs) {
    (graph.values[id].role == Role::Constant ? constant : varies)[id] = true;
  }
  for (const Node& node : graph.nodes) {
    const auto reads = [&](const std::vector<bool>& marks) {
      return std::ranges::any_of(node.inputs, [&](ValueId id) { return marks[id]; });
    };
    for (const ValueId id : node.outputs) {
      varies[id] = reads(varies) || kind_of(node) == OpKind::Opaque ||
                   std::ranges::any_of(graph.type(id).shape, is_open);
      constant[id] = reads(constant) && !varies[id];
    }
  }
  for (std::size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return constant[id]; })) continue;
    for (const ValueId id : node.inputs) constant[id] = true;
    for (const ValueId id : node.outputs) constant[id] = true;
  }
  return constant;
}

class LayoutAssigner {
 public:
  LayoutAssigner(const Graph& from, const std::vector<std::optional<Dims>>& outputs,
                 Chooser& chooser, const std::set<std::int64_t>& open_extents,
                 const std::set<ValueId>& joined)
      : from_(from),
        chooser_(chooser),
        joined_(joined),
        constant_(find_constants(from, open_extents)),
        views_(from.values.size()),
        to_(copy_inputs(from, renamed_)) {
    for (const Node& node : from.nodes) {
      if (node.op == Opcode::View) views_[node.inputs[0]].push_back(&node);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i]) wanted_.emplace(from.outputs[i], *outputs[i]);
    }
    for (const Node& node : from.nodes) {
      const std::size_t first = to_.nodes.size();
      place(node);
      to_.label_nodes(first, node.label);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) add_output(from.outputs[i], outputs[i]);
  }

  Graph take() && { return std::move(to_); }

 private:
  void place(const Node& node) {
    if (node.op == Opcode::View) return place_view(node);
    if (node.op == Opcode::Concat) return place_concat(node);
    const Order preferred = default_order(node);
    copy_node(from_, node, to_, renamed_);
    const OpKind kind = kind_of(node);
    if (kind == OpKind::Opaque) return;
    for (const ValueId id : node.outputs) {
      Value& value = to_.values[renamed_[id]];
      value.role = role_of(id);
      // Pooling writes its indices in the same layout as its values.
      const bool is_pool_indices =
          kind == OpKind::Pooling && id != node.outputs[0] && !wanted_.contains(id);
      value.type.strides = is_pool_indices ? to_.type(renamed_[node.outputs[0]]).strides
                                           : best_strides(id, preferred);
      if (kind == OpKind::Source) inlined_.insert(renamed_[id]);
      if (kind != OpKind::Source && !constant_[id]) buffer_owner_[renamed_[id]] = renamed_[id];
    }
  }

  void place_view(const Node& node) {
    const ValueId source = node.inputs[0];
    const View mapping = view_of(from_, node);
    ValueId x = renamed_[source];
    const auto resolve = [&](const Dims& strides) {
      return compose({from_.type(source).shape, strides}, mapping);
    };
    if (inlined_.contains(x) || to_.values[x].role == Role::Scalar ||
        !resolve(to_.type(x).strides)) {
      const Dims& shape = from_.type(source).shape;
      Dims strides = dense_strides(shape, order_of(to_.type(x).strides));
      if (!resolve(strides)) strides = row_major(shape).strides;
      x = add_copy(x, strides, role_of(source));
    }
    const View resolved = resolve(to_.type(x).strides).value_or(View{});
    const ValueId kept = std::exchange(renamed_[source], x);
    copy_node(from_, node, to_, renamed_);
    renamed_[source] = kept;
    const ValueId result = renamed_[node.outputs[0]];
    to_.values[result].type.strides = resolved.strides;
    to_.values[result].role = to_.values[x].role;
    if (buffer_owner_.contains(x) && dense_order(resolved, to_.type(x).span()) &&
        to_.type(x).elements() == to_.type(x).span()) {
      buffer_owner_[result] = buffer_owner_[x];
    }
  }

  /// Copies each operand into its place. If the operand has no other reader, the copy fuses into
  /// the kernel that computes it.
  void place_concat(const Node& node) {
    const ValueId id = node.outputs[0];
    TensorType type = from_.type(id);
    type.strides = best_strides(id, default_order(node));
    Node placed = node;
    for (ValueId& part : placed.inputs) {
      part = renamed_[part];
      if (!joined_.contains(id) || !is_written_with(part, type.strides))
        part = add_copy(part, type.strides, role_of(id));
    }
    renamed_[id] = to_.values.size();
    placed.outputs = {renamed_[id]};
    concats_.insert(renamed_[id]);
    to_.values.push_back({type, role_of(id)});
    to_.nodes.push_back(std::move(placed));
    if (!constant_[id]) buffer_owner_[renamed_[id]] = renamed_[id];
  }

  /// Whether a kernel writes the value with these strides.
  [[nodiscard]] bool is_written_with(ValueId x, const Dims& strides) const {
    const TensorType& type = to_.type(x);
    const auto agrees = [&](std::int64_t axis) {
      return type.shape[axis] == 1 || type.strides[axis] == strides[axis];
    };
    return !concats_.contains(x) && std::ranges::all_of(all_axes(type.rank()), agrees);
  }

  void add_output(ValueId id, const std::optional<Dims>& wanted) {
    ValueId value = renamed_[id];
    const TensorType type = to_.type(value);
    if (!buffer_owner_.contains(value) || output_buffers_.contains(buffer_owner_[value]) ||
        type.strides != wanted.value_or(type.strides)) {
      value = add_copy(value, wanted.value_or(dense_strides(type.shape, order_of(type.strides))),
                       Role::Tensor);
    }
    output_buffers_.insert(buffer_owner_[value]);
    to_.outputs.push_back(value);
  }

  ValueId add_copy(ValueId x, Dims strides, Role role) {
    const TensorType type{to_.type(x).dtype, to_.type(x).shape, std::move(strides)};
    const ValueId copy = to_.add(Opcode::Copy, {x}, {}, {type}).front();
    to_.values[copy].role = role;
    if (role == Role::Tensor) buffer_owner_[copy] = copy;
    return copy;
  }

  [[nodiscard]] Role role_of(ValueId id) const {
    return constant_[id] ? Role::Constant : Role::Tensor;
  }

  /// The preferred order of the axes of the node's first result.
  Order default_order(const Node& node) {
    if (node.outputs.empty()) return {};
    const OpKind kind = kind_of(node);
    const Dims& shape = from_.type(node.outputs[0]).shape;
    if (kind == OpKind::Attention) return {0, 2, 1, 3};
    if (window_shapes(from_, node) || is_resampling(node)) {
      const std::string site = fmt::format("planar:{}:{}", node.name(), shape_text(shape));
      const bool matters = shape[1] > 1 && *std::max_element(shape.begin() + 2, shape.end()) > 1;
      Order order = all_axes(shape.size());
      if (!matters || !chooser_.choose(site, false))
        std::rotate(order.begin() + 1, order.begin() + 2, order.end());
      return order;
    }
    if (kind == OpKind::Contraction || kind == OpKind::Recurrence) return all_axes(shape.size());
    // A table that is shared with a last product may be stored transposed.
    if (node.op == Opcode::Take && constant_[node.inputs[0]]) return all_axes(shape.size());
    // Follow the operand with the most nonzero strides, preferring one whose layout this pass
    // chose.
    std::pair<std::int64_t, bool> best{0, false};
    Order order = all_axes(shape.size());
    for (const ValueId id : node.inputs) {
      const Dims& strides = to_.type(renamed_[id]).strides;
      const std::pair score{std::ssize(strides) - std::ranges::count(strides, 0),
                            buffer_owner_.contains(renamed_[id])};
      if (strides.size() != shape.size() || score <= best) continue;
      best = score;
      order = order_of(strides);
    }
    return order;
  }

  /// The number of copies that views and outputs would need if `id` had these strides.
  [[nodiscard]] int copies_with(ValueId id, const Dims& strides) const {
    const auto wanted = wanted_.find(id);
    int copies = wanted != wanted_.end() && wanted->second != strides ? 1 : 0;
    for (const Node* node : views_[id]) {
      const auto mapping = compose({from_.type(id).shape, strides}, view_of(from_, *node));
      copies += mapping ? copies_with(node->outputs[0], mapping->strides) : 1;
    }
    return copies;
  }

  [[nodiscard]] Dims best_strides(ValueId id, Order preferred) const {
    if (const auto wanted = wanted_.find(id); wanted != wanted_.end() && !constant_[id])
      return wanted->second;
    const Dims& shape = from_.type(id).shape;
    std::erase_if(preferred, [&](std::int64_t axis) { return axis >= std::ssize(shape); });
    if (preferred.size() != shape.size()) preferred = all_axes(shape.size());
    std::vector<Dims> choices{dense_strides(shape, preferred), row_major(shape).strides};
    for (const Node* node : views_[id]) {
      const View mapping = view_of(from_, *node);
      const auto wanted = wanted_.find(node->outputs[0]);
      const Order view_order =
          wanted != wanted_.end() ? order_of(wanted->second) : all_axes(mapping.shape.size());
      Dims strides = dense_strides(shape, order_for(shape, mapping, view_order));
      // Each choice is tried against every view, and thousands of slices may suggest the same one.
      if (std::ranges::count(choices, strides) == 0) choices.push_back(std::move(strides));
    }
    return std::ranges::min(choices, {},
                            [&](const Dims& strides) { return copies_with(id, strides); });
  }

  const Graph& from_;
  Chooser& chooser_;
  const std::set<ValueId>& joined_;
  // These are indexed by the values of `from_`.
  std::vector<bool> constant_;
  std::vector<std::vector<const Node*>> views_;
  std::map<ValueId, Dims> wanted_;
  std::vector<ValueId> renamed_;

  Graph to_;
  std::set<ValueId> inlined_;  ///< Constants and iotas, which each kernel computes itself.
  std::set<ValueId> concats_;
  /// Maps each value that covers a whole buffer, computed in each run, to the buffer's owner.
  std::map<ValueId, ValueId> buffer_owner_;
  std::set<ValueId> output_buffers_;  ///< The owners of buffers that are outputs.
};

}  // namespace

Graph assign_layouts(const Graph& graph, const std::vector<std::optional<Dims>>& outputs,
                     Chooser& chooser, const std::set<std::int64_t>& open_extents,
                     const std::set<ValueId>& joined) {
  return LayoutAssigner(graph, outputs, chooser, open_extents, joined).take();
}

}  // namespace aoe::graph::passes
