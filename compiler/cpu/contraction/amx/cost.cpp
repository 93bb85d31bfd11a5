// Decides which AMX schedules are valid, and estimates their time. No measurement backs the
// factors.
#include <algorithm>

#include "compiler/cpu/constants.h"
#include "compiler/cpu/contraction/amx/amx.h"
#include "compiler/cpu/contraction/amx/geometry.h"
#include "compiler/cpu/contraction/staging.h"
#include "compiler/cpu/micro_kernel/costs.h"

namespace aoe::compiler::cpu::contraction {
namespace amx {
namespace {

/// The cycles to pack one pair of terms.
double pair_cycles(const Geometry& geometry, TensorSlot operand, const target::Chip& chip) {
  const StridedAxis& across = geometry.side(operand).axes.back();
  const double transposing = move_cycles(chip, true, kAmxSide);
  if (has_adjacent_terms(geometry.part, operand)) {
    const std::int64_t run = ir::ceil_div(geometry.part.depth.back().extent, 2);
    return move_cycles(chip, operand == SlotB, run);
  }
  constexpr double kGatherCycles = 4;
  const std::int64_t stride = across.strides[operand];
  const double interleaving =
      stride <= 2 ? (stride == 2 ? 2.5 : 1) * move_cycles(chip, false, kAmxSide) : kGatherCycles;
  return interleaving + (operand == SlotA ? transposing : 0);
}

/// The bytes of an operand that a task uses in one block of the depth.
double block_bytes(const Geometry& geometry, TensorSlot operand) {
  const Side& side = geometry.side(operand);
  return to_double(std::min(2 * side.block_tiles(), side.units) * side.size *
                   geometry.block_steps) *
         kFloatBytes;
}

void add_operand(Estimate& total, const AmxContraction& amx, const Geometry& geometry,
                 const ContractionSchedule& schedule, TensorSlot operand) {
  const target::Chip& chip = amx.target.chip;
  const Costs costs = costs_of(chip);
  const Side& side = geometry.side(operand);
  const Side& other = geometry.side(operand == SlotA ? SlotB : SlotA);
  const std::int64_t packing = schedule.packing(operand);
  const bool constant = Staging{amx.subgraph, amx.lowering}.constant(operand);
  const double pairs = to_double(geometry.batch * geometry.depth.blocks * geometry.block_steps *
                                 side.units * side.size);
  // Windows overlap, so an image is smaller than its packed rows.
  const double source_bytes =
      std::min(pairs * kFloatBytes, 2 * to_double(amx.lowering.tensors.at(operand).elements()));
  const double bytes = packing == Whole ? pairs * kFloatBytes : source_bytes;
  const double l2 = to_double(chip.l2_bytes);

  double passes = to_double(other.blocks);
  const bool shared = (operand == SlotB) == (schedule.hold_rows != 0);
  const double all_depth = to_double(ir::ceil_div(geometry.depth.blocks, geometry.split));
  if (shared && block_bytes(geometry, operand) * all_depth < 0.4 * l2) {
    const std::int64_t blocks = geometry.batch * geometry.split * side.blocks;
    passes = std::min(passes, to_double(ir::ceil_div(amx.target.threads, blocks)));
  }
  if (bytes < 0.3 * l2) passes = std::min(passes, to_double(amx.target.threads));
  if (operand == SlotB && block_bytes(geometry, SlotB) > 0.4 * l2)
    passes = to_double(other.tiles());
  // The hardware prefetches packed weights, as they are one stream. Without this allowance, which
  // the direct algorithm gets too, a thin product would rather read them as float32.
  const double first = constant ? 0.4 / costs.weights_read : 1 / costs.first_read;
  total.memory += bytes * (first + (passes - 1) / costs.reread);

  const double packing_cycles = pairs * pair_cycles(geometry, operand, chip);
  if (packing == PerBlock) total.move += packing_cycles * to_double(other.blocks);
  if (packing != Whole) return;
  total.scratch_floats += static_cast<std::int64_t>(pairs);
  if (constant) return;
  total.move += packing_cycles;
  total.memory += (source_bytes + bytes) / costs.first_read;
  ++total.stages;
}

void add_multiplication(Estimate& total, const AmxContraction& amx, const Geometry& geometry,
                        const ContractionSchedule& schedule) {
  const target::Chip& chip = amx.target.chip;
  const Costs costs = costs_of(chip);
  const Side& rows = geometry.side(SlotA);
  const Side& columns = geometry.side(SlotB);
  const double blocks = to_double(geometry.depth.blocks);
  const double tiles = to_double(geometry.batch * rows.tiles() * columns.tiles());

  total.l1_share =
      to_double(2 * rows.size * geometry.block_steps) * kFloatBytes / to_double(chip.l1_bytes);
  double slowing = total.l1_share > 0.75 ? 1.15 : 1;
  // A row that straddles two cache lines takes two loads.
  if (schedule.pack_a == Unpacked && rows.axes.back().strides[SlotA] % (2 * kAmxSide) != 0)
    slowing *= 1.25;
  total.multiply += to_double(geometry.batch) * blocks * to_double(geometry.block_steps) /
                    to_double(geometry.instruction_steps) *
                    amx_grid_cycles(rows.units, columns.units) * slowing;

  const double results = to_double(geometry.batch * geometry.split *
                                   product_of(extents_of(rows.axes)) * columns.units * kAmxSide);
  const bool scattered = columns.axes.back().strides[SlotC] != 1;
  total.overhead += (2 * blocks - 1) * tiles * kAmxTileCycles +
                    results * (costs.result / chip.lanes() + (scattered ? 6 : 0)) +
                    to_double(geometry.tasks()) * kAmxTaskCycles;
  const double element_bytes = amx.lowering.tensors[SlotC].narrow() ? 2 : kFloatBytes;
  const double run_bytes = to_double(2 * kAmxSide * columns.block_tiles()) * element_bytes;
  const double broken = columns.blocks == 1 ? 1 : 1 + std::min(1.0, 128 / run_bytes);
  total.memory += broken * results * element_bytes / costs.write;

  double task_bytes = block_bytes(geometry, SlotB);
  if (schedule.pack_a == PerBlock) task_bytes += block_bytes(geometry, SlotA);
  const double tile_bytes = 4 * kAmxSide * kAmxSide * kFloatBytes;
  if (geometry.depth.blocks > geometry.split)
    task_bytes += to_double(rows.block_tiles() * columns.block_tiles()) * tile_bytes;
  const double l2_share = task_bytes / to_double(chip.l2_bytes);
  if (l2_share > 0.6) total.memory += (l2_share + 2 * blocks) * tiles * tile_bytes / costs.reread;
  total.l2_share = std::max(total.l2_share, l2_share);
  total.tasks = geometry.tasks();
  ++total.stages;
}

}  // namespace
}  // namespace amx

std::optional<Estimate> estimate_amx(const AmxContraction& amx,
                                     const ContractionSchedule& schedule) {
  Estimate total{.stages = 0};
  for (const Contraction& part : amx.lowering.contractions) {
    const amx::Geometry geometry{part, schedule, amx.target.threads};
    if (geometry.split > geometry.depth.blocks) return std::nullopt;
    amx::add_multiplication(total, amx, geometry, schedule);
    if (geometry.empty_depth()) continue;
    for (const TensorSlot operand : {SlotA, SlotB})
      amx::add_operand(total, amx, geometry, schedule, operand);
  }
  // This bounds each thread's scratch.
  constexpr double kMostOfL2 = 8;
  if (total.l2_share > kMostOfL2) return std::nullopt;
  Staging{amx.subgraph, amx.lowering, schedule.split}.add_cost(total, amx.target.chip);
  return total;
}

}  // namespace aoe::compiler::cpu::contraction
