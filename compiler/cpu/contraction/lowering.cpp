#include "compiler/cpu/contraction/lowering.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "compiler/cpu/contraction/convolution_parts.h"
#include "compiler/cpu/contraction/open_lowering.h"
#include "compiler/cpu/copy_stages.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using graph::Dims;
using graph::Node;
using graph::TensorType;

Contraction lower_matmul(const Lowering& lowering, const Epilogue& epilogue) {
  const auto& [a, b, c] = lowering.tensors;
  analysis::IndexMap map = analysis::matmul_map(a.type.shape, c.type.shape);
  analysis::fold_broadcast_batch(map, a.type, b.type);
  // `simplify` sorts the rows by A's strides. If those tie, the matrix's own axis is the outer one.
  std::ranges::rotate(map.rows, map.rows.end() - 1);
  return with_strides(map, lowering, epilogue);
}

std::vector<Contraction> lower_convolution(const ConvolutionParts& parts, const Lowering& lowering,
                                           const Epilogue& epilogue) {
  const auto& [a, b, c] = lowering.tensors;
  std::vector<Contraction> contractions;
  for (analysis::IndexMap& map : parts.maps()) {
    for (std::size_t d = 2; d < a.type.rank(); ++d)
      map.start.push_back({{{d, a.origin[d]}, {d, b.origin[d]}, {}}});
    contractions.push_back(with_strides(map, lowering, epilogue));
  }
  return contractions;
}

/// Decides which operands of a convolution are copied first, to pad them or to change their layout.
void plan_operand_copies(Lowering& lowering, graph::Opcode op, const ConvolutionParts& parts,
                         const LayoutChoices& choices) {
  const std::size_t image = op == graph::Opcode::ConvWeightGrad ? SlotB : SlotA;
  for (std::size_t i = SlotA; i <= SlotB; ++i) {
    Operand& operand = lowering.tensors.at(i);
    Dims shape = operand.type.shape;
    for (std::size_t d = 2; d < shape.size() && i == image; ++d) {
      const auto [first, last] = parts.read_range(d - 2);
      operand.origin[d] = -first;
      shape[d] = std::max(shape[d], last + 1) - first;
    }
    const bool flip = ((choices.relayout >> i) & 1) != 0;
    if (shape == operand.type.shape && !flip) continue;
    if (choices.padding == VirtualPadding && i == SlotA && !flip && !choices.swap && !choices.dot &&
        operand.type.strides[1] == 1 && !operand.narrow()) {
      lowering.bounds.assign(operand.type.shape.begin() + 2, operand.type.shape.end());
      operand.origin = Dims(shape.size());
      continue;
    }
    const bool channels_last = (operand.type.strides[1] == 1) != flip;
    const graph::DType dtype = operand.type.dtype;
    std::vector<std::size_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    operand.type = dense_type(shape, order);
    if (choices.narrow_copies) operand.type.dtype = dtype;
    operand.copied = true;
  }
}

double share_of_used_taps(const analysis::Convolution& conv) {
  // A tile runs along a line, and uses a tap if any of its pixels does.
  constexpr std::int64_t kTileSlack = 4;
  double share = 1;
  for (const analysis::WindowAxis& axis : conv.axes) {
    const std::int64_t slack = &axis == &conv.axes.back() ? kTileSlack : 0;
    std::int64_t used = 0;
    for (std::int64_t tap = 0; tap < axis.taps; ++tap) {
      const std::int64_t shift = tap * axis.dilation - axis.pad;
      const auto windows_before = [&](std::int64_t pixel) {
        return std::clamp<std::int64_t>(ir::ceil_div(pixel - shift, axis.stride), 0, axis.windows);
      };
      const std::int64_t inside = windows_before(axis.pixels) - windows_before(0);
      if (inside > 0) used += std::min(inside + slack, axis.windows);
    }
    share *= static_cast<double>(std::max<std::int64_t>(used, 1)) /
             static_cast<double>(axis.taps * axis.windows);
  }
  return share;
}

/// The axis of the result that vectors should run along.
std::size_t vector_axis(const Node& node, std::size_t rank, bool swap) {
  if (node.op == graph::Opcode::Matmul) return rank - (swap ? 2 : 1);
  if (node.op == graph::Opcode::ConvWeightGrad) return swap ? 0 : 1;
  return swap ? rank - 1 : 1;
}

/// Sorts the axes by one tensor's strides, and merges neighbours that are contiguous in every
/// tensor.
void simplify(std::vector<StridedAxis>& axes, std::size_t by, std::size_t tensors) {
  if (product_of(extents_of(axes)) == 0) axes = {{0, Dims(tensors)}};
  std::erase_if(axes, [](const StridedAxis& axis) { return axis.extent == 1; });
  std::ranges::stable_sort(axes, std::greater{},
                           [&](const StridedAxis& axis) { return std::abs(axis.strides[by]); });
  for (std::size_t i = axes.size(); i-- > 1;) {
    const auto continues = [&](std::int64_t outer, std::int64_t inner) {
      return outer == inner * axes[i].extent;
    };
    if (!std::ranges::equal(axes[i - 1].strides, axes[i].strides, continues)) continue;
    axes[i - 1] = {axes[i - 1].extent * axes[i].extent, axes[i].strides};
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
  }
  if (axes.empty()) axes.push_back({1, Dims(tensors)});
}

void arrange(Contraction& part, bool swap) {
  if (swap) swap_operands(part);
  const std::size_t tensors = part.offsets.size();
  simplify(part.batch, SlotC, tensors);
  simplify(part.rows, SlotA, tensors);
  simplify(part.columns, SlotC, tensors);
  // If packing transposes B, the depth must be in B's order. Otherwise B's order does not matter.
  simplify(part.depth, part.columns.back().strides[SlotB] == 1 ? SlotA : SlotB, tensors);
  // A single column counts as contiguous.
  if (part.columns.back().extent == 1) part.columns.back().strides.assign(tensors, 1);
}

}  // namespace

Dims extents_of(const std::vector<StridedAxis>& axes) {
  Dims extents(axes.size());
  std::ranges::transform(axes, extents.begin(), &StridedAxis::extent);
  return extents;
}

std::vector<ir::Expr> sizes_of(const std::vector<StridedAxis>& axes) {
  std::vector<ir::Expr> sizes(axes.size());
  std::ranges::transform(axes, sizes.begin(), &StridedAxis::size);
  return sizes;
}

Contraction with_strides(const analysis::IndexMap& map, const Lowering& lowering,
                         const Epilogue& epilogue) {
  std::vector<Dims> strides;
  for (const Operand& operand : lowering.tensors) strides.push_back(operand.type.strides);
  std::ranges::copy(epilogue.operand_strides(), std::back_inserter(strides));
  const auto distances = [&](const analysis::Steps& steps) {
    return distances_of(steps, strides, lowering.bounds.size());
  };
  const auto axes = [&](const std::vector<analysis::Loop>& loops) {
    std::vector<StridedAxis> all;
    all.reserve(loops.size());
    for (const analysis::Loop& loop : loops) all.push_back({loop.extent, distances(loop.steps)});
    return all;
  };
  Contraction result{axes(map.batch), axes(map.rows), axes(map.columns), axes(map.depth),
                     distances({})};
  for (const analysis::Steps& steps : map.start)
    std::ranges::transform(result.offsets, distances(steps), result.offsets.begin(), std::plus{});
  return result;
}

void swap_operands(Contraction& part) {
  const auto exchange = [](auto& by_slot) {
    if (!by_slot.empty()) std::swap(by_slot[SlotA], by_slot[SlotB]);
  };
  std::swap(part.rows, part.columns);
  exchange(part.offsets);
  exchange(part.open_offsets);
  for (std::vector<StridedAxis>* group : {&part.batch, &part.rows, &part.columns, &part.depth}) {
    for (StridedAxis& axis : *group) {
      exchange(axis.strides);
      exchange(axis.open_strides);
    }
  }
}

bool has_open_result(const graph::Subgraph& subgraph) {
  const graph::ValueId id = subgraph.outputs[0];
  return std::ranges::any_of(subgraph.open.slots, [&](const auto& entry) {
    const auto [value, axis] = entry.first;
    return value == id || (value == graph::OpenSizes::kExtent && axis < subgraph.type(id).rank());
  });
}

Lowering lower(const graph::Subgraph& subgraph, const Epilogue& epilogue,
               const LayoutChoices& choices) {
  const Node& node = *graph::heavy_node(subgraph);
  const auto operand = [&](graph::ValueId id) {
    return Operand{id, subgraph.type(id), Dims(subgraph.type(id).rank())};
  };
  Lowering result{{operand(node.inputs[0]), operand(node.inputs[1]), operand(subgraph.outputs[0])}};

  Operand& c = result.tensors[SlotC];
  const std::size_t along = vector_axis(node, c.type.rank(), choices.swap);
  if (choices.split || (!choices.dot && c.type.strides[along] > 1 && !has_open_result(subgraph))) {
    c.type =
        choices.dot ? dense_type(c.type.shape, axis_order(c.type)) : with_innermost(c.type, along);
    c.copied = true;
  }

  const auto widen = [&] {
    Operand& a = result.tensors.at(choices.swap ? SlotB : SlotA);
    if (!choices.broadcasts || !a.narrow()) return;
    a.type = dense_type(a.type.shape, axis_order(a.type));
    a.copied = true;
  };
  if (!subgraph.open.empty()) {
    result.contractions = lower_open(subgraph, epilogue, choices, result);
  } else if (node.op == graph::Opcode::Matmul) {
    widen();
    result.contractions = {lower_matmul(result, epilogue)};
  } else {
    const ConvolutionParts parts{subgraph, choices.padding == TrimmedPadding};
    plan_operand_copies(result, node.op, parts, choices);
    widen();
    result.contractions = lower_convolution(parts, result, epilogue);
  }
  if (!result.bounds.empty())
    result.used_taps = share_of_used_taps(analysis::Convolution{subgraph});
  if (choices.swap) std::swap(result.tensors[SlotA], result.tensors[SlotB]);
  for (Contraction& part : result.contractions) {
    if (!part.open()) arrange(part, choices.swap);
  }
  return result;
}

}  // namespace aoe::compiler::cpu::contraction
