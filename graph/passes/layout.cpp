#include "graph/passes/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "graph/operators.h"
#include "graph/passes/rewriter.h"
#include "graph/shapes.h"
#include "graph/view.h"

namespace aoe::graph::passes {
namespace {

/// Axes, outermost first.
using Order = Dims;

Order row_major_order(std::size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Dims dense_strides(const Dims& shape, const Order& order) {
  Dims strides(shape.size(), 0);
  std::int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    if (shape[order[i]] > 1) strides[order[i]] = stride;
    stride *= std::max<std::int64_t>(shape[order[i]], 1);
  }
  return strides;
}

/// An axis with no stride stays just inside the one before it.
Order order_of(Dims strides) {
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] == 0) strides[axis] = axis == 0 ? kMaxElements : strides[axis - 1];
  }
  Order order = row_major_order(strides.size());
  std::ranges::stable_sort(order, std::greater<>(),
                           [&](std::int64_t axis) { return strides[axis]; });
  return order;
}

/// The order of a value's axes in which a view of it walks them, when its own go by `through`.
Order order_for(const Dims& shape, const View& seen, const Order& through) {
  const Dims steps = row_major(shape).strides;
  Order order;
  const auto append = [&](std::size_t axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(static_cast<std::int64_t>(axis));
  };
  for (const std::int64_t outer : through) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (seen.strides[outer] < steps[axis] * shape[axis] &&
          steps[axis] < seen.strides[outer] * seen.shape[outer])
        append(axis);
    }
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) append(axis);
  return order;
}

/// For each value, whether it comes from weights alone, or from nothing and goes into such a one.
std::vector<bool> find_constants(const Graph& graph) {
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
      varies[id] = reads(varies) || kind_of(node) == OpKind::Opaque;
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
  LayoutAssigner(const Graph& from, const std::vector<std::optional<Dims>>& outputs, Sites& sites)
      : from_(from),
        sites_(sites),
        constant_(find_constants(from)),
        views_(from.values.size()),
        to_(copy_inputs(from, renamed_)) {
    for (const Node& node : from.nodes) {
      if (node.op == "view") views_[node.inputs[0]].push_back(&node);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i]) wanted_.emplace(from.outputs[i], *outputs[i]);
    }
    for (const Node& node : from.nodes) place(node);
    for (std::size_t i = 0; i < outputs.size(); ++i) add_output(from.outputs[i], outputs[i]);
  }

  Graph take() && { return std::move(to_); }

 private:
  void place(const Node& node) {
    if (node.op == "view") return place_view(node);
    if (node.op == "concat") return place_concat(node);
    const Order usual = usual_order(node);
    copy_node(from_, node, to_, renamed_);
    const OpKind kind = kind_of(node);
    if (kind == OpKind::Opaque) return;
    for (const ValueId id : node.outputs) {
      Value& value = to_.values[renamed_[id]];
      value.role = role_of(id);
      // Pooling writes its indices as it does its values.
      const bool twin = kind == OpKind::Window && id != node.outputs[0] && !wanted_.contains(id);
      value.type.strides =
          twin ? to_.type(renamed_[node.outputs[0]]).strides : best_strides(id, usual);
      if (kind == OpKind::Source) unstored_.insert(renamed_[id]);
      if (kind != OpKind::Source && !constant_[id]) wholes_[renamed_[id]] = renamed_[id];
    }
  }

  void place_view(const Node& node) {
    const ValueId source = node.inputs[0];
    const View seen = view_of(from_, node);
    ValueId x = renamed_[source];
    const auto resolve = [&](const Dims& strides) {
      return compose({from_.type(source).shape, strides}, seen);
    };
    if (unstored_.contains(x) || to_.values[x].role == Role::Scalar ||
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
    if (wholes_.contains(x) && dense_order(resolved, to_.type(x).span()) &&
        to_.type(x).elements() == to_.type(x).span()) {
      wholes_[result] = wholes_[x];
    }
  }

  /// Each operand is copied into its place. Where it has no other reader, its kernel absorbs that.
  void place_concat(const Node& node) {
    const ValueId id = node.outputs[0];
    TensorType type = from_.type(id);
    type.strides = best_strides(id, usual_order(node));
    Node placed = node;
    for (ValueId& part : placed.inputs) part = add_copy(renamed_[part], type.strides, role_of(id));
    renamed_[id] = to_.values.size();
    placed.outputs = {renamed_[id]};
    to_.values.push_back({type, role_of(id)});
    to_.nodes.push_back(std::move(placed));
    if (!constant_[id]) wholes_[renamed_[id]] = renamed_[id];
  }

  void add_output(ValueId id, const std::optional<Dims>& wanted) {
    ValueId value = renamed_[id];
    const TensorType type = to_.type(value);
    if (!wholes_.contains(value) || claimed_.contains(wholes_[value]) ||
        type.strides != wanted.value_or(type.strides)) {
      value = add_copy(value, wanted.value_or(dense_strides(type.shape, order_of(type.strides))),
                       Role::Tensor);
    }
    claimed_.insert(wholes_[value]);
    to_.outputs.push_back(value);
  }

  ValueId add_copy(ValueId x, Dims strides, Role role) {
    const TensorType type{to_.type(x).dtype, to_.type(x).shape, std::move(strides)};
    const ValueId copy = to_.add("copy", {x}, {}, {type}).front();
    to_.values[copy].role = role;
    if (role == Role::Tensor) wholes_[copy] = copy;
    return copy;
  }

  [[nodiscard]] Role role_of(ValueId id) const {
    return constant_[id] ? Role::Constant : Role::Tensor;
  }

  /// Of the first result.
  Order usual_order(const Node& node) {
    if (node.outputs.empty()) return {};
    const OpKind kind = kind_of(node);
    const Dims& shape = from_.type(node.outputs[0]).shape;
    if (kind == OpKind::Attention) return {0, 2, 1, 3};
    if (window_shapes(from_, node)) {
      const std::string site = fmt::format("planar:{}:{}", node.op, shape_text(shape));
      const bool matters = shape[1] > 1 && shape[2] * shape[3] > 1;
      return matters && sites_.choose(site, false) ? row_major_order(4) : Order{0, 2, 3, 1};
    }
    if (kind == OpKind::Contraction) return row_major_order(shape.size());
    // The operand that tells most: one that we laid out, with strides along the most axes.
    std::pair<std::int64_t, bool> most{0, false};
    Order order = row_major_order(shape.size());
    for (const ValueId id : node.inputs) {
      const Dims& strides = to_.type(renamed_[id]).strides;
      const std::pair tells{std::ssize(strides) - std::ranges::count(strides, 0),
                            wholes_.contains(renamed_[id])};
      if (strides.size() != shape.size() || tells <= most) continue;
      most = tells;
      order = order_of(strides);
    }
    return order;
  }

  /// The copies that views and outputs would need, were `id` to have those strides.
  [[nodiscard]] int copies_with(ValueId id, const Dims& strides) const {
    const auto wanted = wanted_.find(id);
    int copies = wanted != wanted_.end() && wanted->second != strides ? 1 : 0;
    for (const Node* node : views_[id]) {
      const auto seen = compose({from_.type(id).shape, strides}, view_of(from_, *node));
      copies += seen ? copies_with(node->outputs[0], seen->strides) : 1;
    }
    return copies;
  }

  [[nodiscard]] Dims best_strides(ValueId id, Order usual) const {
    if (const auto wanted = wanted_.find(id); wanted != wanted_.end() && !constant_[id])
      return wanted->second;
    const Dims& shape = from_.type(id).shape;
    std::erase_if(usual, [&](std::int64_t axis) { return axis >= std::ssize(shape); });
    if (usual.size() != shape.size()) usual = row_major_order(shape.size());
    std::vector<Dims> choices{dense_strides(shape, usual), row_major(shape).strides};
    for (const Node* node : views_[id]) {
      const View seen = view_of(from_, *node);
      const auto wanted = wanted_.find(node->outputs[0]);
      const Order through =
          wanted != wanted_.end() ? order_of(wanted->second) : row_major_order(seen.shape.size());
      Dims strides = dense_strides(shape, order_for(shape, seen, through));
      // Each choice is tried against every view, and thousands of slices may suggest the same one.
      if (std::ranges::count(choices, strides) == 0) choices.push_back(std::move(strides));
    }
    return std::ranges::min(choices, {},
                            [&](const Dims& strides) { return copies_with(id, strides); });
  }

  const Graph& from_;
  Sites& sites_;
  // These go by the values of `from_`.
  std::vector<bool> constant_;
  std::vector<std::vector<const Node*>> views_;
  std::map<ValueId, Dims> wanted_;
  std::vector<ValueId> renamed_;

  Graph to_;
  std::set<ValueId> unstored_;  ///< Constants and iotas, which each kernel makes for itself.
  /// For a value that is all of a buffer that each run computes: the value that owns the buffer.
  std::map<ValueId, ValueId> wholes_;
  std::set<ValueId> claimed_;  ///< The owners of buffers that are outputs.
};

}  // namespace

Graph assign_layouts(const Graph& graph, const std::vector<std::optional<Dims>>& outputs,
                     Sites& sites) {
  return LayoutAssigner(graph, outputs, sites).take();
}

}  // namespace aoe::graph::passes
