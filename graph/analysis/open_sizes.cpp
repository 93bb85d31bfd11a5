#include "graph/analysis/open_sizes.h"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "graph/analysis/attention.h"
#include "graph/analysis/chain.h"
#include "graph/analysis/resampling.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

/// Generators special-case the strides 1 and 2, so an open stride's typical value is not those.
constexpr std::int64_t kLeastTypicalStride = 4;

bool is_matrix_product(const Node& node) {
  return node.op == Opcode::Matmul || node.op == Opcode::IntegerMatmul ||
         node.op == Opcode::DequantizeMatmul;
}

/// `loop_of`, for an operand of the heavy node.
std::size_t operand_loop(const Subgraph& subgraph, const Node& heavy, std::size_t operand,
                         std::size_t axis) {
  const std::size_t own = subgraph.type(heavy.outputs[0]).rank();
  if (is_matrix_product(heavy)) return operand < 2 && axis + 1 + operand == own ? own : axis;
  if (heavy.op == Opcode::ConvWeightGrad && axis != 1)
    return axis == 0 ? 3 * own - 4 : own + (own - 2) * operand + axis - 2;
  if (window_shapes(subgraph, heavy) || is_resampling(heavy)) {
    const bool image = operand == 0 || heavy.op == Opcode::MaxPoolGrad;
    return image && axis >= 2 ? own + axis - 2 : axis;
  }
  if (kind_of(heavy) == OpKind::Attention) {
    const AttentionParams params = attention_params(heavy);
    const bool k_or_v = operand == params.q + 1 || operand == params.q + 2;
    const bool keys = k_or_v ? axis == 2 : operand > params.scale && axis == 3;
    return keys ? own : axis;
  }
  if (heavy.op == Opcode::Embedding) return operand == 0 && axis == 0 ? own : axis;
  const bool consumed = (heavy.op == Opcode::Take || heavy.op == Opcode::Argmax) && operand == 0 &&
                        std::cmp_equal(heavy.ints("axis")[0], axis);
  return consumed ? own : axis;
}

/// Whether the value is a convolution's filter, or its gradient.
bool is_filter(const Subgraph& subgraph, ValueId id) {
  const Node* heavy = heavy_node(subgraph);
  if (heavy == nullptr || kind_of(*heavy) != OpKind::Contraction ||
      !window_shapes(subgraph, *heavy))
    return false;
  return id == (heavy->op == Opcode::ConvWeightGrad ? heavy->outputs[0] : heavy->inputs[1]);
}

bool differ(const Dims& values) {
  return std::ranges::adjacent_find(values, std::not_equal_to<>()) != values.end();
}

bool same_structure(const Subgraph& a, const Subgraph& b) {
  const auto alike = [](const Value& x, const Value& y) {
    return x.role == y.role && x.type.dtype == y.type.dtype && x.type.rank() == y.type.rank();
  };
  return a.nodes == b.nodes && a.inputs == b.inputs && a.outputs == b.outputs &&
         std::ranges::equal(a.values, b.values, alike);
}

class SubgraphOpener {
 public:
  explicit SubgraphOpener(std::span<const Subgraph> instances)
      : instances_(instances), first_(instances.front()), result_{first_} {}

  std::optional<Opened> open(const std::function<std::int64_t(const Dims&)>& typical) && {
    if (!find_loops()) return std::nullopt;
    const Node* heavy = heavy_node(first_);
    const bool keeps_axes = heavy == nullptr || (kind_of(*heavy) != OpKind::Attention &&
                                                 !window_shapes(first_, *heavy));
    for (const auto& [loop, extents] : loops_) {
      typical_[loop] = std::max<std::int64_t>(typical(extents), keeps_axes ? 2 : 1);
      add_size(OpenSizes::kExtent, loop, extents, typical_[loop]);
    }
    for (ValueId id = 0; id < first_.values.size(); ++id) resize(id);
    for (const ValueId id : buffer_values(first_)) lay_out(id);
    return std::move(result_);
  }

 private:
  [[nodiscard]] Dims across(ValueId id, Dims TensorType::* field, std::size_t axis) const {
    Dims values;
    for (const Subgraph& instance : instances_) values.push_back((instance.type(id).*field)[axis]);
    return values;
  }

  bool find_loops() {
    bool agree = true;
    const auto note = [&](ValueId id, std::size_t axis, std::size_t loop) {
      const Dims extents = across(id, &TensorType::shape, axis);
      if (differ(extents))
        agree = agree && loops_.try_emplace(loop, extents).first->second == extents;
    };
    for (ValueId id = 0; id < first_.values.size(); ++id) {
      for (std::size_t axis = 0; axis < first_.type(id).rank(); ++axis)
        note(id, axis, loop_of(first_, id, axis));
    }
    // One value may be several operands.
    const Node* heavy = heavy_node(first_);
    for (std::size_t i = 0; heavy != nullptr && i < heavy->inputs.size(); ++i) {
      for (std::size_t axis = 0; axis < first_.type(heavy->inputs[i]).rank(); ++axis)
        note(heavy->inputs[i], axis, operand_loop(first_, *heavy, i, axis));
    }
    return agree;
  }

  void add_size(ValueId id, std::size_t axis, Dims values, std::int64_t typical) {
    OpenSizes& open = result_.subgraph.open;
    open.slots[{id, axis}] = std::ssize(open.typical);
    open.typical.push_back(typical);
    result_.sizes.push_back(std::move(values));
  }

  void resize(ValueId id) {
    auto& [type, role] = result_.subgraph.values[id];
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      if (!differ(across(id, &TensorType::shape, axis))) continue;
      type.shape[axis] = typical_.at(loop_of(first_, id, axis));
      // A prepacked constant would fit only one size.
      if (role == Role::Constant) role = Role::Tensor;
    }
    type.strides = contiguous(type.shape).strides;
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] == 1) type.strides[axis] = 0;
    }
  }

  /// Keeps the order of a buffer's axes, and the strides that are fixed.
  void lay_out(ValueId id) {
    TensorType& type = result_.subgraph.values[id].type;
    const TensorType& given = first_.type(id);
    Dims order = all_axes(type.rank());
    std::ranges::stable_sort(order, {}, [&](std::size_t axis) { return given.strides[axis]; });
    std::int64_t reach = 1;
    for (const std::size_t axis : order) {
      const Dims strides = across(id, &TensorType::strides, axis);
      std::int64_t stride = given.strides[axis];
      if (differ(strides)) stride = std::max(reach, kLeastTypicalStride);
      if (differ(strides) || (type.shape[axis] == 1 && stride != 0))
        add_size(id, axis, strides, stride);
      type.strides[axis] = type.shape[axis] == 1 ? 0 : stride;
      reach = std::max(reach, stride * type.shape[axis]);
    }
  }

  std::span<const Subgraph> instances_;
  const Subgraph& first_;
  std::map<std::size_t, Dims> loops_;  ///< The extent of each open loop, in each instance.
  std::map<std::size_t, std::int64_t> typical_;
  Opened result_;
};

}  // namespace

std::size_t loop_of(const Subgraph& subgraph, ValueId id, std::size_t axis) {
  const Node* heavy = heavy_node(subgraph);
  if (heavy == nullptr) return axis;
  // dk and dv have the loops of k and v.
  for (std::size_t i = 1; heavy->op == Opcode::AttentionGrad && i < 3; ++i) {
    if (id == heavy->outputs[i]) return operand_loop(subgraph, *heavy, 1 + i, axis);
  }
  const auto operand = std::ranges::find(heavy->inputs, id);
  if (operand == heavy->inputs.end()) return axis;
  return operand_loop(subgraph, *heavy, operand - heavy->inputs.begin(), axis);
}

std::int64_t extent_slot(const Subgraph& subgraph, ValueId id, std::size_t axis) {
  const OpenSizes& open = subgraph.open;
  const bool spans = subgraph.type(id).shape[axis] > 1 || open.slot(id, axis) != OpenSizes::kFixed;
  // A filter's axes are not the result's.
  if (is_filter(subgraph, id) || !spans) return OpenSizes::kFixed;
  return open.slot(OpenSizes::kExtent, loop_of(subgraph, id, axis));
}

bool pixel_dense(const TensorType& image) {
  if (image.strides[1] > 1) return false;
  std::optional<std::int64_t> reach;
  for (const std::size_t axis : {3, 2, 0}) {
    if (image.shape[axis] == 1) continue;
    if (image.strides[axis] == 0 || image.strides[axis] != reach.value_or(image.strides[axis]))
      return false;
    reach = image.strides[axis] * image.shape[axis];
  }
  return true;
}

bool needs_dense_copy(const Subgraph& subgraph, ValueId id) {
  const Node& heavy = *heavy_node(subgraph);
  const TensorType& type = subgraph.type(id);
  if (type.rank() != 4 || is_filter(subgraph, id)) return false;
  const std::size_t operand = std::ranges::find(heavy.inputs, id) - heavy.inputs.begin();
  const bool is_operand = operand < heavy.inputs.size();
  if (is_operand && operand > 1) return false;  // A zero point.
  if (is_operand || id == subgraph.outputs[0])
    return !pixel_dense(type) || (type.shape[1] > 1 && type.strides[1] == 0);
  return !pixel_dense(type) && (type.strides[2] != 0 || type.strides[3] != 0);
}

std::optional<Opened> open_subgraph(std::span<const Subgraph> instances,
                                    const std::function<std::int64_t(const Dims&)>& typical) {
  const Subgraph& first = instances.front();
  if (std::ranges::all_of(instances, [&](const Subgraph& one) { return one == first; }))
    return Opened{first};
  const auto stays_fixed = [](const Node& node) {
    return node.op == Opcode::Uniform || node.op == Opcode::EmbeddingGrad;
  };
  if (std::ranges::any_of(first.nodes, stays_fixed)) return std::nullopt;

  std::vector<Subgraph> plain(instances.begin(), instances.end());
  if (heavy_node(first) == nullptr) {
    const std::vector<ChainAxis> loops = merged_axes(first);
    for (Subgraph& chain : plain) {
      const std::vector<ChainAxis> own = merged_axes(chain);
      if (!std::ranges::equal(own, loops, {}, &ChainAxis::parts, &ChainAxis::parts))
        return std::nullopt;
      std::optional<Subgraph> merged = with_merged_axes(chain, own);
      if (!merged) return std::nullopt;
      chain = std::move(*merged);
    }
  }
  const auto like_first = [&](const Subgraph& one) { return same_structure(one, plain.front()); };
  if (!std::ranges::all_of(plain, like_first)) return std::nullopt;
  try {
    std::optional<Opened> opened = SubgraphOpener(plain).open(typical);
    if (opened) validate(opened->subgraph);
    return opened;
  } catch (const std::invalid_argument&) {
    return std::nullopt;  // The typical sizes exceed a limit.
  }
}

}  // namespace aoe::graph
