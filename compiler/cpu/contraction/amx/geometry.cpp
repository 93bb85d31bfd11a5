#include "compiler/cpu/contraction/amx/geometry.h"

#include <algorithm>

#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction::amx {
namespace {

using ir::ceil_div;
using ir::Expr;

/// A shorter run fills less than a quarter of a register's row.
constexpr std::int64_t kShortRun = 8;

Side cut_into_units(const std::vector<StridedAxis>& axes, bool flat, bool in_place,
                    std::int64_t block) {
  const std::int64_t total = product_of(extents_of(axes));
  Side side{axes, flat, flat ? total : axes.back().extent};
  const std::int64_t per_line = ceil_div(side.length, kAmxSide);
  // A register that is loaded in place has no spare rows, so the units should be equally tall.
  if (in_place && !side.open()) side.size = ceil_div(side.length, per_line);
  side.units = total / side.length * per_line;
  side.capacity = ceil_div(block, 2 * kAmxSide);
  if (!side.open()) side.capacity = std::min(side.capacity, side.tiles());
  side.blocks = ceil_div(side.tiles(), side.capacity);
  return side;
}

}  // namespace

Expr offset_along(std::span<const StridedAxis> axes, const Expr& index, std::size_t slot) {
  Expr offset = 0;
  Expr rest = index;
  for (std::size_t i = axes.size(); i-- > 0;) {
    // Axes that are contiguous in this tensor need no division between them.
    const StridedAxis& inner = axes[i];
    Expr extent = inner.size();
    while (i > 0 && axes[i - 1].stride(slot).same(inner.stride(slot) * extent))
      extent = extent * axes[--i].size();
    offset = offset + (i == 0 ? rest : rest % extent) * inner.stride(slot);
    rest = rest / extent;
  }
  return offset;
}

Contraction with_best_run(Contraction part) {
  // Adjacent terms need no interleaving, and in A no packing at all.
  const auto merit = [](const StridedAxis& axis) {
    const bool is_long = axis.extent >= kShortRun;
    return std::tuple{is_long && axis.strides[SlotA] == 1, is_long && axis.strides[SlotB] == 1,
                      std::min(axis.extent, kShortRun - 1)};
  };
  const auto best =
      std::ranges::max_element(part.depth.rbegin(), part.depth.rend(), {}, merit).base();
  std::rotate(best - 1, best, part.depth.end());
  return part;
}

bool has_adjacent_terms(const Contraction& part, TensorSlot operand) {
  return part.depth.back().stride(operand).is(1) &&
         (part.depth.back().extent >= kShortRun ||
          !part.across(operand).back().stride(operand).is(1));
}

Expr Side::unit_count() const { return open() ? block_count(line_length(), size) : units; }

Unit Side::unit(ir::Builder& code, const Expr& index) const {
  const std::int64_t per_line = ceil_div(length, size);
  const Expr first = code.let("first", (one_line() ? index : index % per_line) * size);
  const bool all_whole = !open() && length % size == 0;
  return {one_line() ? 0 : code.let("line", index / per_line), first,
          all_whole ? size : code.let("count", ir::min(line_length() - first, size))};
}

Expr Side::offset(const Unit& unit, const Expr& i, std::size_t slot) const {
  if (flat) return offset_along(axes, unit.first + i, slot);
  return offset_along(std::span{axes}.first(axes.size() - 1), unit.line, slot) +
         (unit.first + i) * axes.back().stride(slot);
}

Geometry::Geometry(const Contraction& given, const ContractionSchedule& schedule, int threads)
    : part(with_best_run(given)), batch(product_of(extents_of(part.batch))), split(schedule.split) {
  const bool in_place = schedule.pack_a == Unpacked;
  sides = {cut_into_units(part.rows, !in_place && has_adjacent_terms(part, SlotA), in_place,
                          schedule.row_block),
           cut_into_units(part.columns, false, false, schedule.column_block)};
  const std::int64_t run = part.depth.back().extent;
  if (in_place) instruction_steps = amx_steps_dividing(run / 2);
  depth = cut_depth(part.depth, schedule.depth_block, split, 2 * instruction_steps);
  const std::int64_t steps = depth.cut + 1 == part.depth.size()
                                 ? ceil_div(depth.size, 2)
                                 : depth.steps() / run * ceil_div(run, 2);
  block_steps = ir::round_up(steps, instruction_steps);
  if (part.open()) {
    const auto counts = block_counts({{sides[SlotA].tiles(), sides[SlotB].tiles()},
                                      {1, 1},
                                      {sides[SlotA].capacity, sides[SlotB].capacity},
                                      batch * split,
                                      product_of(extents_of(part.depth)) / split,
                                      threads});
    for (const TensorSlot operand : {SlotA, SlotB}) sides.at(operand).blocks = counts.at(operand);
    return;
  }
  Side& finer = sides[sides[SlotA].block_tiles() >= sides[SlotB].block_tiles() ? SlotA : SlotB];
  finer.blocks = balanced_blocks(finer.blocks, finer.tiles(), tasks() / finer.blocks, threads);
}

Expr Geometry::depth_block_count() const {
  if (!part.depth[0].open()) return depth.blocks;
  // Each part of a split sum needs a block, even an empty one, so that it writes its zeros.
  return ir::max(block_count(part.depth[0].size(), depth.size), split);
}

DepthPart Geometry::depth_part(ir::Builder& code, const Expr& index) const {
  if (empty_depth()) return {index};
  DepthPart block{index};
  std::vector<Expr> position =
      part.depth[0].open() ? std::vector{index} : code.unflatten(index, depth.grid, "depth");
  const StridedAxis& cut = part.depth[depth.cut];
  const ir::Range range = code.block("k", position.back(), depth.size, cut.size());
  position.back() = range.begin;
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    for (const TensorSlot operand : {SlotA, SlotB}) {
      block.offsets.at(operand) =
          block.offsets.at(operand) + position[axis] * part.depth[axis].stride(operand);
    }
  }
  block.axes.assign(part.depth.begin() + static_cast<std::ptrdiff_t>(depth.cut), part.depth.end());
  for (const StridedAxis& axis : block.axes) block.counts.emplace_back(axis.extent);
  block.counts[0] = cut.open() ? code.let("terms", ir::max(range.count, 0)) : range.count;
  block.run_steps = code.let("run_steps", block_count(block.counts.back(), 2));
  Expr steps = block.run_steps;
  for (std::size_t i = 0; i + 1 < block.counts.size(); ++i) steps = steps * block.counts[i];
  block.steps = code.let("steps", steps);
  block.instructions = code.let("instructions", block_count(block.steps, instruction_steps));
  return block;
}

std::array<Expr, 2> Geometry::blocks_at_run_time(ir::Builder& code, int threads) const {
  const auto& [rows, columns] = sides;
  if (!part.open()) return {rows.blocks, columns.blocks};
  return block_counts(code,
                      {{block_count(rows.unit_count(), 2), block_count(columns.unit_count(), 2)},
                       {1, 1},
                       {rows.capacity, columns.capacity},
                       batch_count() * split,
                       size_of(sizes_of(part.depth)) / split,
                       threads});
}

}  // namespace aoe::compiler::cpu::contraction::amx
