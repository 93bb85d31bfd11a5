#include "frontend/aten/export_prediction/one_sample.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "graph/view.h"

namespace aoe::aten {
namespace {

/// Locates the batch in a value: index `i` along `axis` belongs to sample `i / inner % batch`.
struct BatchAxis {
  std::size_t axis = 0;
  std::int64_t inner = 1;
  bool operator==(const BatchAxis&) const = default;
};

class BatchRemover {
 public:
  BatchRemover(const graph::Graph& from, std::int64_t batch)
      : from_(from), batch_(batch), axes_(from.values.size()), renamed_(from.values.size()) {}

  std::optional<graph::Graph> run(std::size_t axis) && {
    for (const graph::ValueId id : from_.inputs) {
      const graph::Role role = from_.values[id].role;
      if (role == graph::Role::Tensor) axes_[id] = input_axis(from_.type(id).shape, axis);
      renamed_[id] = to_.input(new_type(id), role);
    }
    for (const graph::Node& node : from_.nodes) {
      if (!add(node)) return std::nullopt;
    }
    for (const graph::ValueId id : from_.outputs) to_.output(renamed_[id], new_type(id).strides);
    return std::move(to_);
  }

 private:
  [[nodiscard]] std::optional<BatchAxis> input_axis(const graph::Dims& shape,
                                                    std::size_t usual) const {
    if (usual < shape.size() && shape[usual] == batch_) return BatchAxis{usual};
    if (!shape.empty() && shape[0] % batch_ == 0) return BatchAxis{0, shape[0] / batch_};
    return std::nullopt;
  }

  [[nodiscard]] graph::TensorType new_type(graph::ValueId id) const {
    graph::TensorType type = from_.type(id);
    const std::optional<BatchAxis>& where = axes_[id];
    if (!where) return type;
    type.shape[where->axis] /= batch_;
    const bool channels_last = type.rank() == 4 && type.shape[1] > 1 && type.strides[1] == 1;
    return (channels_last ? graph::channels_last : graph::contiguous)(type.shape, type.dtype);
  }

  bool add_view(const graph::Node& node, BatchAxis source) {
    const graph::ValueId result = node.outputs[0];
    graph::View view = graph::view_of(from_, node);
    // The distance from one sample to the next, and the span of all samples, in the operand.
    const std::int64_t step =
        graph::contiguous(from_.type(node.inputs[0]).shape).strides[source.axis] * source.inner;
    const std::int64_t span = step * batch_;
    for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
      std::int64_t& stride = view.strides[axis];
      if (stride >= span) {
        if (stride % span != 0) return false;
        stride /= batch_;
      } else if (stride > 0 && step % stride == 0 && view.shape[axis] * stride % span == 0) {
        axes_[result] = {axis, step / stride};
        view.shape[axis] /= batch_;
      }
    }
    if (!axes_[result] || view.offset % span >= step) return false;
    view.offset = view.offset / span * step + view.offset % step;
    renamed_[result] = graph::view(to_, renamed_[node.inputs[0]], std::move(view));
    return true;
  }

  /// Whether the node treats samples independently, if that operand has its batch along `axis`.
  [[nodiscard]] bool keeps_apart(const graph::Node& node, std::size_t operand,
                                 std::size_t axis) const {
    const graph::OpKind kind = graph::kind_of(node);
    if (node.op == graph::Opcode::Matmul)
      return axis + 1 + operand != from_.type(node.inputs[operand]).rank();
    if (kind == graph::OpKind::Reduction) return std::ranges::count(node.ints("axes"), axis) == 0;
    if (kind == graph::OpKind::Indexing) {
      return operand > 0 || std::cmp_not_equal(node.ints("axis")[0], axis);
    }
    return !graph::is_heavy(node) || (operand == 0 && axis == 0);
  }

  /// Shrinks a constant operand that has a slice for each sample.
  graph::ValueId without_batch(const graph::Node& node, std::size_t operand, std::size_t axis) {
    const graph::ValueId id = node.inputs[operand];
    graph::TensorType type = from_.type(id);
    const graph::Dims& result = from_.type(node.outputs[0]).shape;
    if (graph::kind_of(node) == graph::OpKind::Opaque || type.rank() != result.size() ||
        type.shape[axis] != result[axis] || !keeps_apart(node, operand, axis)) {
      return renamed_[id];
    }
    type.shape[axis] /= batch_;
    return to_.input(graph::contiguous(type.shape, type.dtype), graph::Role::Constant);
  }

  bool add(const graph::Node& node) {
    std::optional<BatchAxis> where;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<BatchAxis>& own = axes_[node.inputs[i]];
      if (!own) continue;
      if (node.op == graph::Opcode::View) return add_view(node, *own);
      if (!keeps_apart(node, i, own->axis) || own != where.value_or(*own)) return false;
      where = own;
    }
    std::vector<graph::ValueId> operands;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const graph::ValueId id = node.inputs[i];
      operands.push_back(where && !axes_[id] ? without_batch(node, i, where->axis) : renamed_[id]);
    }
    std::vector<graph::TensorType> types;
    for (const graph::ValueId id : node.outputs) {
      const graph::Dims& shape = from_.type(id).shape;
      if (where && where->axis < shape.size() &&
          shape[where->axis] % (batch_ * where->inner) == 0) {
        axes_[id] = where;
      }
      types.push_back(new_type(id));
    }
    if (where && !axes_[node.outputs[0]]) return false;
    graph::Node copy = node;
    copy.inputs = std::move(operands);
    const std::vector<graph::ValueId> results = to_.add_node(std::move(copy), std::move(types));
    for (std::size_t i = 0; i < results.size(); ++i) renamed_[node.outputs[i]] = results[i];
    return true;
  }

  const graph::Graph& from_;
  std::int64_t batch_;
  std::vector<std::optional<BatchAxis>> axes_;
  std::vector<graph::ValueId> renamed_;
  graph::Graph to_;
};

}  // namespace

std::optional<graph::Graph> for_one_sample(const graph::Graph& graph, std::int64_t batch,
                                           std::size_t axis) {
  return BatchRemover(graph, batch).run(axis);
}

}  // namespace aoe::aten
