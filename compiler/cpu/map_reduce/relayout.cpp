#include "compiler/cpu/map_reduce/relayout.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "compiler/cpu/copy.h"
#include "compiler/cpu/map_reduce/chain.h"
#include "graph/analysis/chain.h"

namespace aoe::compiler::cpu::map_reduce {
namespace {

using graph::TensorType;
using graph::ValueId;
using ir::Expr;

std::optional<std::size_t> contiguous_axis(const TensorType& type) {
  const auto found = std::ranges::find(type.strides, 1);
  const bool fits_floats = type.dtype != graph::DType::Int64 && type.dtype != graph::DType::Int32;
  if (found == type.strides.end() || !fits_floats) return std::nullopt;
  return found - type.strides.begin();
}

/// The type whose layout the chain adopts. Among the least broadcast buffers, it is the one whose
/// contiguous axis is also contiguous in the most data.
std::optional<TensorType> leading_type(const graph::Subgraph& chain) {
  const std::vector<ValueId> buffers = graph::buffer_values(chain);
  std::optional<TensorType> best;
  std::pair<std::int64_t, std::int64_t> best_score;
  for (const ValueId id : buffers) {
    const TensorType& type = chain.type(id);
    const auto axis = contiguous_axis(type);
    if (!axis) continue;
    std::pair<std::int64_t, std::int64_t> score{-std::ranges::count(type.strides, 0), 0};
    for (const ValueId other : buffers) {
      if (contiguous_axis(chain.type(other)) == axis) score.second += chain.type(other).elements();
    }
    if (best && score <= best_score) continue;
    best = type;
    best_score = score;
  }
  return best;
}

constexpr ValueId kTarget = 0;
constexpr ValueId kSource = 1;

std::vector<graph::ChainAxis> copy_loops(const StridedBuffer& to, const StridedBuffer& from) {
  const TensorType& type = to.chain.type(to.id);
  graph::Dims shape = type.shape;
  graph::Graph pair;
  pair.open.typical = to.chain.open.typical;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (type.strides[axis] == 0) shape[axis] = 1;
    constexpr ValueId kExtent = graph::OpenSizes::kExtent;
    pair.open.slots[{kExtent, axis}] = to.chain.open.slot(kExtent, axis);
    pair.open.slots[{kTarget, axis}] = to.chain.open.slot(to.id, axis);
    pair.open.slots[{kSource, axis}] = from.chain.open.slot(from.id, axis);
  }
  pair.input({graph::DType::Float32, shape, type.strides});
  pair.input({graph::DType::Float32, shape, from.chain.type(from.id).strides});
  return graph::merged_axes(pair);
}

}  // namespace

graph::Subgraph with_one_layout(graph::Subgraph chain) {
  const std::optional<TensorType> leader = leading_type(chain);
  if (!leader) return chain;
  const std::size_t along = *contiguous_axis(*leader);
  std::vector<std::size_t> order(leader->rank());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) {
    return leader->strides[axis] == 0 ? graph::kMaxElements : leader->strides[axis];
  });
  for (const ValueId id : graph::buffer_values(chain)) {
    TensorType& type = chain.values[id].type;
    if (!contiguous_axis(type) || type.strides[along] <= 1) continue;
    std::int64_t stride = 1;
    for (const std::size_t axis : order) {
      if (type.strides[axis] == 0) continue;
      type.strides[axis] = stride;
      stride *= type.shape[axis];
      chain.open.slots.erase({id, axis});
    }
  }
  return chain;
}

void emit_relayout(ir::Builder& code, const StridedBuffer& to, const StridedBuffer& from,
                   std::int64_t side, const Expr& tasks) {
  // An open extent that is typically short may be long, and its boxes must then still fit in L2.
  constexpr std::int64_t kLeastOpenSide = 16;
  const std::vector<graph::ChainAxis> axes = copy_loops(to, from);
  const auto transposed = [&](const graph::ChainAxis& axis) {
    return axis.strides[kTarget] == 1 || axis.strides[kSource] == 1;
  };
  std::int64_t narrowest = side;
  for (const graph::ChainAxis& axis : axes) {
    const std::int64_t least = loop_extent(axis).constant() ? 1 : kLeastOpenSide;
    if (transposed(axis)) narrowest = std::min(narrowest, std::max(axis.extent, least));
  }
  graph::Dims box;
  std::vector<Expr> grid;
  for (const graph::ChainAxis& axis : axes) {
    box.push_back(transposed(axis) ? side * (side / narrowest) : 1);
    grid.push_back(code.derived("boxes", block_count(loop_extent(axis), box.back())));
  }
  const auto stride = [&](const graph::ChainAxis& axis, const StridedBuffer& buffer, ValueId id) {
    return buffer.is_copy ? dense_elements(axes, id, axis.strides[id]) : loop_stride(axis, id);
  };

  const Split boxes(code, derived_volume(code, grid), tasks);
  code.stage("relayout", boxes.count(), [&](const Expr& task) {
    const ir::Range own = boxes.part(code, "boxes", task);
    code.loop("box", own.begin, own.begin + own.count, 1, [&](const Expr& number) {
      const std::vector<Expr> digits = open_unflatten(code, number, grid);
      Expr write = to.pointer;
      Expr read = from.pointer;
      std::vector<CopyAxis> copy;
      for (std::size_t i = 0; i < axes.size(); ++i) {
        const ir::Range range = code.block("side", digits[i], box[i], loop_extent(axes[i]));
        const CopyAxis axis{range.count, stride(axes[i], from, kSource),
                            stride(axes[i], to, kTarget)};
        write = write + range.begin * axis.to_stride;
        read = read + range.begin * axis.from_stride;
        copy.push_back(axis);
      }
      emit_copy(code, write, read, copy);
    });
  });
}

}  // namespace aoe::compiler::cpu::map_reduce
