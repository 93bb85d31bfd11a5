#include "compiler/cpu/contraction/index_maps.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "compiler/cpu/contraction/convolution.h"
#include "compiler/cpu/staging.h"

namespace aoe::kernels {
namespace {

using graph::Dims;
using graph::Node;
using graph::TensorType;

/// A move of `count` indices along one axis of a tensor.
struct Step {
  std::size_t axis = 0;
  std::int64_t count = 0;
};

/// Turns steps through the three tensors into strides.
class Strides {
 public:
  Strides(const Formulation& formulation, const Epilogue& epilogue)
      : bounded_(!formulation.bounds.empty()) {
    for (const Operand& operand : formulation.tensors) tensors_.push_back(operand.type.strides);
    std::ranges::copy(epilogue.operand_strides(), std::back_inserter(tensors_));
  }

  [[nodiscard]] Dims of(Step a, Step b, Step c) const {
    Dims strides{tensors_[SlotA][a.axis] * a.count, tensors_[SlotB][b.axis] * b.count};
    for (std::size_t i = SlotC; i < tensors_.size(); ++i)
      strides.push_back(tensors_[i][c.axis] * c.count);
    if (bounded_)
      strides.insert(strides.end(), {a.axis == 2 ? a.count : 0, a.axis == 3 ? a.count : 0});
    return strides;
  }
  [[nodiscard]] Axis axis(std::int64_t extent, Step a, Step b, Step c) const {
    return {extent, of(a, b, c)};
  }

 private:
  bool bounded_;
  std::vector<Dims> tensors_;
};

void add_to(Dims& offsets, const Dims& more) {
  std::ranges::transform(offsets, more, offsets.begin(), std::plus{});
}

Contraction map_matmul(const Formulation& formulation, const Strides& strides) {
  const Dims& shape = formulation.tensors[SlotC].type.shape;
  const std::size_t m = shape.size() - 2;
  const std::size_t n = m + 1;
  Contraction result{
      .rows = {strides.axis(shape[m], {m, 1}, {}, {m, 1})},
      .columns = {strides.axis(shape[n], {}, {n, 1}, {n, 1})},
      .depth = {strides.axis(formulation.tensors[SlotA].type.shape[n], {n, 1}, {m, 1}, {})},
      .offsets = strides.of({}, {}, {})};
  for (std::size_t i = 0; i < m; ++i) {
    Axis axis = strides.axis(shape[i], {i, 1}, {i, 1}, {i, 1});
    // A batch that shares one operand is just more rows, or more columns, for it.
    std::vector<Axis>& unshared = axis.strides[SlotA] == 0 ? result.columns : result.batch;
    (axis.strides[SlotB] == 0 ? result.rows : unshared).push_back(std::move(axis));
  }
  return result;
}

/// A bucket's matmul has at most one batch axis, which stays one whatever shares it.
Contraction map_open_matmul(const graph::Subgraph& subgraph, const Formulation& formulation,
                            const Epilogue& epilogue) {
  const Strides strides{formulation, epilogue};
  const std::size_t n = formulation.tensors[SlotC].type.rank() - 1;
  const std::size_t m = n - 1;
  const auto loop = [&](std::size_t index, Step a, Step b, Step c) {
    const auto slot = [&](graph::ValueId id, Step step) {
      return step.count == 0 ? graph::OpenSizes::kFixed : subgraph.open.slot(id, step.axis);
    };
    const auto& [left, right, result] = formulation.tensors;
    Axis axis = strides.axis(index > n ? left.type.shape[n] : result.type.shape[index], a, b, c);
    axis.extent_slot = subgraph.open.slot(graph::OpenSizes::kExtent, index);
    axis.slots = {slot(left.id, a), slot(right.id, b), slot(result.id, c)};
    for (const graph::ValueId id : epilogue.tensors()) axis.slots.push_back(slot(id, c));
    return axis;
  };
  Contraction result{.rows = {loop(m, {m, 1}, {}, {m, 1})},
                     .columns = {loop(n, {}, {n, 1}, {n, 1})},
                     .depth = {loop(n + 1, {n, 1}, {m, 1}, {})},
                     .offsets = strides.of({}, {}, {})};
  if (m > 0) result.batch = {loop(0, {0, 1}, {0, 1}, {0, 1})};
  return result;
}

/// A copy of `base` for each pair of a vertical and a horizontal piece, extended by both.
template <class Piece, class Extend>
std::vector<Contraction> for_pieces(const Contraction& base, const std::vector<Piece>& verticals,
                                    const std::vector<Piece>& horizontals, const Extend& extend) {
  std::vector<Contraction> parts;
  for (const Piece& vertical : verticals) {
    for (const Piece& horizontal : horizontals) {
      extend(parts.emplace_back(base), vertical, 2);
      extend(parts.back(), horizontal, 3);
    }
  }
  return parts;
}

std::vector<Contraction> map_forward(const Convolution& conv, const Strides& strides,
                                     const Dims& origin) {
  const std::int64_t c = conv.group_inputs();
  const std::int64_t k = conv.group_outputs();
  const Contraction base{.batch = {strides.axis(conv.groups, {1, c}, {0, k}, {1, k})},
                         .rows = {strides.axis(conv.y[0], {0, 1}, {}, {0, 1})},
                         .columns = {strides.axis(k, {}, {0, 1}, {1, 1})},
                         .depth = {strides.axis(c, {1, 1}, {1, 1}, {})},
                         .offsets = strides.of({}, {}, {})};
  const auto extend = [&](Contraction& part, const Stretch& pixels, std::size_t d) {
    const std::int64_t stride = conv.stride[d - 2];
    const std::int64_t dilation = conv.dilation[d - 2];
    part.rows.push_back(strides.axis(pixels.count, {d, stride}, {}, {d, 1}));
    part.depth.push_back(strides.axis(pixels.terms, {d, dilation}, {d, 1}, {}));
    const std::int64_t start = pixels.first * stride + pixels.term * dilation - conv.pad[d - 2];
    add_to(part.offsets, strides.of({d, origin[d] + start}, {d, pixels.term}, {d, pixels.first}));
  };
  return for_pieces(base, conv.stretches(2), conv.stretches(3), extend);
}

std::vector<Contraction> map_weight_gradient(const Convolution& conv, const Strides& strides,
                                             const Dims& origin) {
  const std::int64_t c = conv.group_inputs();
  const std::int64_t k = conv.group_outputs();
  const Contraction base{.batch = {strides.axis(conv.groups, {1, k}, {1, c}, {0, k})},
                         .rows = {strides.axis(k, {1, 1}, {}, {0, 1})},
                         .columns = {strides.axis(c, {}, {1, 1}, {1, 1})},
                         .depth = {strides.axis(conv.y[0], {0, 1}, {0, 1}, {})},
                         .offsets = strides.of({}, {}, {})};
  const auto extend = [&](Contraction& part, const Stretch& taps, std::size_t d) {
    const std::int64_t stride = conv.stride[d - 2];
    const std::int64_t dilation = conv.dilation[d - 2];
    part.columns.push_back(strides.axis(taps.count, {}, {d, dilation}, {d, 1}));
    part.depth.push_back(strides.axis(taps.terms, {d, 1}, {d, stride}, {}));
    const std::int64_t start = taps.term * stride + taps.first * dilation - conv.pad[d - 2];
    add_to(part.offsets, strides.of({d, taps.term}, {d, origin[d] + start}, {d, taps.first}));
  };
  return for_pieces(base, conv.stretches(2), conv.stretches(3), extend);
}

std::vector<Contraction> map_input_gradient(const Convolution& conv, const Strides& strides,
                                            const Dims& origin) {
  const std::int64_t c = conv.group_inputs();
  const std::int64_t k = conv.group_outputs();
  const Contraction base{.batch = {strides.axis(conv.groups, {1, k}, {0, k}, {1, c})},
                         .rows = {strides.axis(conv.x[0], {0, 1}, {}, {0, 1})},
                         .columns = {strides.axis(c, {}, {1, 1}, {1, 1})},
                         .depth = {strides.axis(k, {1, 1}, {0, 1}, {})},
                         .offsets = strides.of({}, {}, {})};
  const auto extend = [&](Contraction& part, const PixelClass& pixels, std::size_t d) {
    part.batch.push_back(strides.axis(pixels.phases, {}, {d, 1}, {d, 1}));
    part.rows.push_back(strides.axis(pixels.pixels, {d, 1}, {}, {d, conv.stride[d - 2]}));
    part.depth.push_back(
        strides.axis(pixels.taps, {d, -pixels.source_step}, {d, pixels.tap_step}, {}));
    add_to(part.offsets,
           strides.of({d, origin[d] + pixels.source}, {d, pixels.tap}, {d, pixels.first}));
  };
  return for_pieces(base, conv.pixel_classes(2), conv.pixel_classes(3), extend);
}

void stage_convolution_operands(Formulation& formulation, const Convolution& conv,
                                const Arrangement& arrangement) {
  const std::size_t image = conv.op == graph::Opcode::ConvWeightGrad ? SlotB : SlotA;
  for (std::size_t i = SlotA; i <= SlotB; ++i) {
    Operand& operand = formulation.tensors.at(i);
    Dims shape = operand.type.shape;
    for (std::size_t d = 2; d < 4 && i == image; ++d) {
      const auto [first, last] = conv.reach(d);
      operand.origin[d] = -first;
      shape[d] = std::max(shape[d], last + 1) - first;
    }
    const bool flip = ((arrangement.relayout >> i) & 1) != 0;
    if (shape == operand.type.shape && !flip) continue;
    if (arrangement.padding == VirtualPadding && i == SlotA && !flip && !arrangement.swap &&
        !arrangement.dot && operand.type.strides[1] == 1 && !operand.narrow()) {
      formulation.bounds = {operand.type.shape[2], operand.type.shape[3]};
      operand.origin = Dims(4);
      continue;
    }
    const bool channels_last = (operand.type.strides[1] == 1) != flip;
    operand.type = dense_type(shape, channels_last ? std::vector<std::size_t>{0, 2, 3, 1}
                                                   : std::vector<std::size_t>{0, 1, 2, 3});
    operand.staged = true;
  }
}

/// The axis of the result that vectors should run along.
std::size_t vector_axis(const Node& node, std::size_t rank, bool swap) {
  if (node.op == graph::Opcode::Matmul) return rank - (swap ? 2 : 1);
  if (node.op == graph::Opcode::ConvWeightGrad) return swap ? 0 : 1;
  return swap ? 3 : 1;
}

/// Orders a group by one tensor's strides, and joins the axes that every tensor walks as one.
void simplify(std::vector<Axis>& axes, std::size_t by, std::size_t tensors) {
  if (product_of(extents_of(axes)) == 0) axes = {{0, Dims(tensors)}};
  std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
  std::ranges::stable_sort(axes, std::greater{},
                           [&](const Axis& axis) { return std::abs(axis.strides[by]); });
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
  if (swap) {
    std::swap(part.rows, part.columns);
    std::swap(part.offsets[SlotA], part.offsets[SlotB]);
    for (std::vector<Axis>* group : {&part.batch, &part.rows, &part.columns, &part.depth}) {
      for (Axis& axis : *group) {
        std::swap(axis.strides[SlotA], axis.strides[SlotB]);
        if (!axis.slots.empty()) std::swap(axis.slots[SlotA], axis.slots[SlotB]);
      }
    }
  }
  const std::size_t tensors = part.offsets.size();
  simplify(part.batch, SlotC, tensors);
  simplify(part.rows, SlotA, tensors);
  simplify(part.columns, SlotC, tensors);
  // Packing that transposes must follow B. Any other use of it is as quick in any order.
  simplify(part.depth, part.columns.back().strides[SlotB] == 1 ? SlotA : SlotB, tensors);
  // A lone column is as contiguous as any.
  if (part.columns.back().extent == 1) part.columns.back().strides.assign(tensors, 1);
}

}  // namespace

Dims extents_of(const std::vector<Axis>& axes) {
  Dims extents(axes.size());
  std::ranges::transform(axes, extents.begin(), &Axis::extent);
  return extents;
}

std::int64_t product_of(const Dims& extents) {
  return std::reduce(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies{});
}

bool has_open_result(const graph::Subgraph& subgraph) {
  const graph::ValueId id = subgraph.outputs[0];
  return std::ranges::any_of(subgraph.open.slots, [&](const auto& entry) {
    const auto [value, axis] = entry.first;
    return value == id || (value == graph::OpenSizes::kExtent && axis < subgraph.type(id).rank());
  });
}

Formulation formulate(const graph::Subgraph& subgraph, const Epilogue& epilogue,
                      const Arrangement& arrangement) {
  const Node& node = *graph::heavy_node(subgraph);
  const auto operand = [&](graph::ValueId id) {
    return Operand{id, subgraph.type(id), Dims(subgraph.type(id).rank())};
  };
  Formulation result{
      {operand(node.inputs[0]), operand(node.inputs[1]), operand(subgraph.outputs[0])}};

  Operand& c = result.tensors[SlotC];
  const std::size_t along = vector_axis(node, c.type.rank(), arrangement.swap);
  if (arrangement.split ||
      (!arrangement.dot && c.type.strides[along] > 1 && !has_open_result(subgraph))) {
    c.type = arrangement.dot ? dense_type(c.type.shape, axis_order(c.type))
                             : with_innermost(c.type, along);
    c.staged = true;
  }

  const auto widen = [&] {
    Operand& a = result.tensors.at(arrangement.swap ? SlotB : SlotA);
    if (!arrangement.broadcasts || !a.narrow()) return;
    a.type = dense_type(a.type.shape, axis_order(a.type));
    a.staged = true;
  };
  if (!subgraph.open.empty()) {
    result.contractions = {map_open_matmul(subgraph, result, epilogue)};
  } else if (node.op == graph::Opcode::Matmul) {
    widen();
    result.contractions = {map_matmul(result, {result, epilogue})};
  } else {
    const Convolution conv{subgraph, arrangement.padding == TrimmedPadding};
    stage_convolution_operands(result, conv, arrangement);
    widen();
    const Strides strides{result, epilogue};
    const auto& [first, second, output] = result.tensors;
    if (node.op == graph::Opcode::Conv) {
      result.contractions = map_forward(conv, strides, first.origin);
    } else if (node.op == graph::Opcode::ConvInputGrad) {
      result.contractions = map_input_gradient(conv, strides, first.origin);
    } else {
      result.contractions = map_weight_gradient(conv, strides, second.origin);
    }
  }
  if (arrangement.swap) std::swap(result.tensors[SlotA], result.tensors[SlotB]);
  for (Contraction& part : result.contractions) arrange(part, arrangement.swap);
  return result;
}

}  // namespace aoe::kernels
