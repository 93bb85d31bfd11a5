// The estimate of a schedule's time for `Winograd`.
#include <algorithm>

#include "compiler/cpu/band.h"
#include "compiler/cpu/contraction/lowering.h"
#include "compiler/cpu/contraction/winograd/blocks.h"
#include "compiler/cpu/micro_kernel/costs.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::contraction {

using ir::ceil_div;

std::optional<Estimate> Winograd::estimate(const ContractionSchedule& schedule,
                                           const Target& target) const {
  const Blocks blocks{*this, schedule, target, false};
  if (schedule.split > (weight_gradient_ ? blocks.depth.blocks() : 1)) return std::nullopt;
  const target::Chip& chip = target.chip;
  const Costs costs = costs_of(chip);
  const double points = to_double(blocks.layouts[SlotA].points);
  const std::int64_t vectors = ceil_div(blocks.columns.extent, chip.lanes());
  const auto over_row_blocks = [&](const auto& cost) {
    // Only the last block of an open image has a partial register tile.
    if (tensors_[SlotC].open) return cost(blocks.rows.extent);
    return to_double(blocks.rows.blocks() - 1) * cost(blocks.rows.size * blocks.rows.scale) +
           cost(blocks.rows.last() * blocks.rows.scale);
  };
  Estimate total{.tasks = blocks.row_tasks * blocks.column_tasks * schedule.split};
  total.multiply = points * to_double(planes_.taps * blocks.depth.extent * blocks.depth.scale) *
                   over_row_blocks([&](std::int64_t rows) {
                     return grid_cycles(chip, rows, vectors, blocks.tile_rows, blocks.tile_vectors);
                   });
  const std::int64_t products = blocks.depth.blocks() * (weight_gradient_ ? planes_.taps : 1);
  total.overhead = points * to_double(products) * over_row_blocks([&](std::int64_t rows) {
                     return to_double(25 * ceil_div(rows, blocks.tile_rows) *
                                      ceil_div(vectors, blocks.tile_vectors)) +
                            costs.point_result * to_double(rows * vectors);
                   });
  const auto bytes = [](std::int64_t floats) { return to_double(floats) * sizeof(float); };
  const auto transform = [&](TensorSlot slot, std::int64_t times) {
    const TiledImage& tiled = tensors_.at(slot);
    if (tiled.open) times *= growth_;
    double planes = to_double(slot == filter_slot() ? planes_.taps : planes_.windows);
    if (slot == data_slot()) {
      const std::int64_t own = (weight_gradient_ ? blocks.depth : blocks.rows).size;
      planes *= to_double(own + planes_.reach()) / to_double(own);
    }
    const double tiles = planes * to_double(tiled.bands() * tiled.tiles_per_band *
                                            ceil_div(tiled.type.shape[1], chip.lanes()));
    const double vectors_read = to_double(tiled.window() * 4);
    const double transposing = channels_contiguous(tiled.type) ? 0 : 6 * vectors_read;
    total.move += to_double(times) * tiles * (5.5 * points + transposing);
    total.memory += to_double(times) * planes * bytes(tiled.type.elements()) / costs.first_read;
  };
  transform(SlotC, schedule.split);
  double resident = bytes(blocks.layouts[SlotC].floats());
  total.scratch_floats = blocks.layouts[SlotC].floats() * target.threads;
  for (const TensorSlot operand : {SlotA, SlotB}) {
    const std::int64_t floats = blocks.layouts.at(operand).floats();
    const std::int64_t whole = floats * blocks.depth.blocks() * blocks.across(operand).blocks();
    const std::int64_t uses = blocks.across(operand == SlotA ? SlotB : SlotA).blocks();
    if (schedule.packing(operand) == PerBlock) {
      transform(operand, operand == SlotA && blocks.hoisted ? blocks.column_tasks : uses);
      resident += bytes(floats);
      total.scratch_floats += floats * target.threads;
      continue;
    }
    if (!constant_.at(operand)) {
      transform(operand, 1);
      total.memory += 2 * bytes(whole) / costs.first_read;
      ++total.stages;
    }
    const bool cached = bytes(whole) < 0.5 * to_double(chip.l2_bytes);
    resident += cached ? bytes(whole) : 0.1 * to_double(chip.l2_bytes);
    const double read = constant_.at(operand) ? costs.points_read : costs.first_read;
    const double reread =
        bytes(whole) > to_double(chip.l3_bytes) / 2 ? costs.first_read : costs.reread;
    const double rereading = to_double((cached ? target.threads : uses) - 1) / reread;
    if (tensors_[SlotC].open && constant_.at(operand)) {
      // The weights come from memory during the first block of rows, and the slower of the two sets
      // the pace. That decides how an open kernel does with few tiles.
      const double arithmetic = total.multiply / to_double(blocks.row_tasks);
      const double waiting = bytes(whole) / read;
      total.overhead += std::max(waiting - arithmetic, 0.0) + 0.2 * std::min(waiting, arithmetic);
      total.memory += bytes(whole) * rereading;
    } else {
      total.memory += bytes(whole) * (1 / read + rereading);
    }
    total.scratch_floats += whole;
  }
  total.l1_share = bytes(blocks.layouts[SlotB].group_floats()) / to_double(chip.l1_bytes);
  total.l2_share = resident / to_double(chip.l2_bytes);
  if (total.l1_share > 0.7) total.multiply *= 1.1;
  const double spilled = std::max(0.0, resident - 0.7 * to_double(chip.l2_bytes));
  // Data that overflows L2 is written out and read back, with no prefetching.
  total.memory +=
      costs.spill * spilled *
      to_double(blocks.rows.blocks() * blocks.columns.blocks() * blocks.depth.blocks()) /
      costs.first_read;
  return total;
}

}  // namespace aoe::compiler::cpu::contraction
