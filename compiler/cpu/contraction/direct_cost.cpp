// Which direct schedules are possible, and about what they cost.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "compiler/cpu/contraction/blocking.h"
#include "compiler/cpu/contraction/costs.h"
#include "compiler/cpu/contraction/direct.h"
#include "compiler/cpu/contraction/micro_kernel.h"

namespace aoe::kernels {
namespace {

constexpr double kFloatBytes = sizeof(float);
constexpr double kLineBytes = 64;
constexpr double kL2BytesPerCycle = 28;

/// Cycles to move one float between layouts that agree, or that differ with runs of `run` floats.
double move_cycles(const target::Chip& chip, bool transposed, std::int64_t run) {
  const double vector = transposed ? costs_of(chip).transpose : costs_of(chip).copy;
  return vector * real(ir::ceil_div(run, chip.lanes())) / real(run);
}

double packing_cycles(const Contraction& part, TensorSlot operand, std::int64_t run,
                      const target::Chip& chip) {
  const std::int64_t stride = part.across(operand).back().strides[operand];
  if (stride == 1 || stride == 2) return real(stride) * move_cycles(chip, false, run);
  const auto contiguous =
      std::ranges::find(part.depth, 1, [&](const Axis& axis) { return axis.strides[operand]; });
  if (contiguous == part.depth.end()) return 2;
  return move_cycles(chip, true, run) * real(ir::round_up(contiguous->extent, chip.lanes())) /
         real(contiguous->extent);
}

bool possible(const Contraction& part, const Blocking& blocking, const Schedule& schedule) {
  if (blocking.split > blocking.depth.blocks) return false;
  const Axis& depth = part.depth.back();
  if (depth.extent == 0) return true;
  // Padding is looked for between runs, so a run must stay on one pixel.
  if (schedule.padding == VirtualPadding &&
      (schedule.pack_a != Unpacked || depth.strides[SlotA] != 1 || depth.strides.back() != 0 ||
       depth.strides[depth.strides.size() - 2] != 0)) {
    return false;
  }
  if (schedule.algorithm == Dot) return depth.strides[SlotA] == 1 && depth.strides[SlotB] == 1;
  // The scatter and gather that the other strides need would cost more than the multiply-adds.
  return (schedule.pack_b != Unpacked || part.columns.back().strides[SlotB] <= 2) &&
         (schedule.pack_a == Unpacked || part.rows.size() == 1);
}

/// The bytes of cache lines that a tile touches in one step of the reduction.
double bytes_per_step(const Contraction& part, const Side& side, TensorSlot operand, bool packed) {
  const double bytes = real(side.tile * side.width) * kFloatBytes;
  const std::int64_t stride = std::abs(part.depth.back().strides[operand]);
  if (packed || real(stride) * kFloatBytes < kLineBytes) return bytes;
  const bool adjacent = part.across(operand).back().strides[operand] <= 2;
  return adjacent ? bytes + kLineBytes : real(side.tile) * kLineBytes;
}

/// Whether a tile's rows fall into so few sets of L1 that they push each other out. A way of that
/// cache holds one page.
bool overfills_sets(const Contraction& part, const Side& side, TensorSlot operand,
                    const target::Chip& chip) {
  constexpr std::int64_t kPageFloats = 1024;
  const std::int64_t stride = part.across(operand).back().strides[operand] * side.width;
  const std::int64_t sets = kPageFloats / std::gcd(stride, kPageFloats);
  const double ways = real(chip.l1_bytes) / kFloatBytes / kPageFloats;
  return stride != 0 && real(ir::ceil_div(side.tile, sets)) >= ways;
}

/// For `results` vectors, from tasks that each keep `task_bytes` of their operands in L2.
double writing_cycles(const Blocking& blocking, const Schedule& schedule, const target::Chip& chip,
                      double results, double task_bytes) {
  const double result_bytes = results * real(blocking.columns.width) * kFloatBytes;
  const double block_bytes = result_bytes * real(blocking.split) / real(blocking.tasks());
  const bool resident = block_bytes + task_bytes < 0.5 * real(chip.l2_bytes);
  // Results are written in runs as wide as the tile or, with the rows held, as the block.
  const std::int64_t run_tiles = schedule.hold_rows != 0 ? blocking.columns.block_tiles() : 1;
  const double run_bytes =
      real(run_tiles * blocking.columns.tile * blocking.columns.width) * kFloatBytes;
  const double broken =
      run_tiles == blocking.columns.tiles ? 1 : 1 + std::min(2.0, 384 / run_bytes);
  return broken * result_bytes * real(resident ? blocking.split : blocking.depth.blocks) /
         costs_of(chip).write;
}

void add_part(Estimate& total, const DirectProblem& problem, const Contraction& part,
              const Blocking& blocking, const Schedule& schedule) {
  const target::Chip& chip = problem.target.chip;
  const Costs costs = costs_of(chip);
  const bool dot = schedule.algorithm == Dot;
  const double batch = real(blocking.batch);
  const double depth = real(product_of(extents_of(part.depth)));
  const double tiles = batch * real(blocking.rows.tiles * blocking.columns.tiles);
  const double results = batch * real(blocking.rows.units * blocking.columns.units);
  const std::int64_t run =
      std::max<std::int64_t>(std::min(part.depth.back().extent, blocking.depth.steps()), 1);
  const double steps = dot ? depth * real(ir::ceil_div(run, chip.lanes())) / real(run) : depth;

  double step_cycles = batch * grid_cycles(chip, blocking.rows.units, blocking.columns.units,
                                           blocking.rows.tile, blocking.columns.tile);
  double l2_bytes = 0;
  double task_bytes = 0;
  for (const TensorSlot operand : {SlotA, SlotB}) {
    const Side& side = blocking.side(operand);
    const Side& other = blocking.side(operand == SlotA ? SlotB : SlotA);
    const std::int64_t packing = schedule.packing(operand);
    const Operand& tensor = problem.formulation.tensors.at(operand);
    const bool held = (operand == SlotA) == (schedule.hold_rows != 0);
    const double step_bytes = bytes_per_step(part, side, operand, packing != Unpacked);
    const double tile_bytes = step_bytes * real(blocking.depth.steps());
    const double unrolled = batch * real(side.units * side.width) * depth;
    // Windows overlap, so an unpacked image is smaller than the matrix that it stands for.
    double floats = packing == Whole ? unrolled : std::min(unrolled, real(tensor.type.elements()));
    const double overlap = packing == Unpacked && unrolled > 0 ? floats / unrolled : 1;
    if (tensor.narrow() && packing != Whole) floats /= 2;
    // Widening a vector competes with the multiply-adds that use it.
    if (tensor.narrow() && packing == Unpacked) step_cycles *= 1 + 0.8 / real(other.tile);

    // Strides of whole kilobytes crowd into a few cache sets, and defeat the prefetchers.
    const std::int64_t stride = std::abs(part.depth.back().strides[operand]);
    if (packing == Unpacked && stride >= 128) {
      const bool crowded = stride >= 512 || stride % 256 == 0;
      step_cycles *=
          crowded ? 1.2 + std::min(1.5, real(blocking.depth.steps()) / 512)
                  : 1.02 + 0.2 * std::min(1.0, real(stride * blocking.depth.steps()) / 65536);
    }
    if (packing == Unpacked && overfills_sets(part, side, operand, chip)) step_cycles *= 2;
    double passes = real(other.blocks);
    if (held) total.l1_share = tile_bytes * overlap / real(chip.l1_bytes);
    if (!held || total.l1_share > 0.55) l2_bytes += step_bytes * overlap * (dot ? chip.lanes() : 1);
    if (!held || packing == PerBlock) {
      const double block_bytes = tile_bytes * overlap * real(side.block_tiles());
      task_bytes += block_bytes;
      if (block_bytes > 0.35 * real(chip.l2_bytes)) passes = held ? 3 * passes : real(other.tiles);
    }
    if (floats * kFloatBytes < 0.3 * real(chip.l2_bytes))
      passes = std::min(passes, real(problem.target.threads));
    // The next held tile arrives while this one is used, if it lies in long runs.
    const bool streams =
        (held || other.tiles == 1) && (packing == Whole || (packing == Unpacked && stride == 1));
    double exposed = 1;
    if (streams)
      exposed -= 0.7 * std::min(1.0, real(blocking.depth.steps()) / (packing == Whole ? 96 : 512));
    // Packing waits for all that it reads, and so does a walk down a column that outgrows L1.
    if (packing == PerBlock) exposed = costs.packing_wait;
    if (packing == Unpacked && stride >= 16 && side.tiles > 1) {
      exposed = 0.7 + std::min(1.5, real(stride * blocking.depth.steps()) / 32768);
    }
    if (packing != Whole && stride > 1 && side.blocks > 1) {
      exposed *= 1 + costs.short_piece_bytes /
                         (real(side.block_tiles() * side.tile * side.width) * kFloatBytes);
    }
    const double bytes = floats * kFloatBytes;
    const double read = problem.constant(operand) ? costs.weights_read : costs.first_read;
    const double reread = bytes > real(chip.l3_bytes) / 4 ? costs.first_read : costs.reread;
    total.memory += exposed * bytes * (1 / read + (passes - 1) / reread);
    // A constant that comes from afar competes with L2 for the same few buffers.
    if (streams && packing == Whole && total.l1_share > 1) {
      total.memory += 0.5 * bytes * passes / reread;
    }

    const double pack =
        unrolled * (problem.only_widens(part, operand, schedule)
                        ? move_cycles(chip, false, run) / 2
                        : packing_cycles(part, operand, side.tile * side.width, chip));
    if (packing == PerBlock) total.move += pack * real(other.blocks);
    if (packing == Whole) total.scratch_floats += static_cast<std::int64_t>(unrolled);
    if (packing == Whole && !problem.constant(operand)) {
      total.move += pack;
      total.memory += 3 * unrolled * kFloatBytes / costs.first_read;
      ++total.stages;
    }
  }
  // Rows that each need a pointer of their own run out of registers.
  if (schedule.padding == VirtualPadding)
    total.overhead += tiles * depth / real(run) * real(blocking.rows.tile) * 4;
  if ((!blocking.rows.regular() || schedule.padding == VirtualPadding) &&
      schedule.pack_a == Unpacked) {
    step_cycles *= blocking.rows.tile > 9 ? 1.3 : 1.03;
    total.overhead += tiles * real(blocking.depth.blocks * blocking.rows.tile) * 5;
  }
  // Both operands stream through L1 a vector at a time, and often across cache lines.
  if (dot) step_cycles *= 1.35;
  if (schedule.pack_b == Unpacked && part.columns.back().strides[SlotB] == 2) step_cycles *= 1.3;
  if (schedule.pack_b == Unpacked && part.columns.size() > 1 &&
      part.columns.back().extent % blocking.columns.width != 0) {
    step_cycles *= costs.masked;
  }
  total.multiply += steps * std::max(step_cycles, tiles * l2_bytes / kL2BytesPerCycle) +
                    steps * tiles * l2_bytes / 500;
  const bool scattered = !dot && part.columns.back().strides[SlotC] != 1;
  const double per_result = (dot ? 8 : costs.result) + (scattered ? 6 * chip.lanes() : 0);
  total.overhead += real(blocking.depth.blocks) * (costs.tile * tiles + per_result * results) +
                    costs.run * tiles * depth / real(run);

  total.memory += writing_cycles(blocking, schedule, chip, results, task_bytes);
  total.l2_share = std::max(total.l2_share, task_bytes / real(chip.l2_bytes));
  total.scratch_floats +=
      static_cast<std::int64_t>(task_bytes / kFloatBytes) * problem.target.threads;
  total.tasks = blocking.tasks();
  ++total.stages;
}

}  // namespace

std::optional<Estimate> estimate_direct(const DirectProblem& problem, const Schedule& schedule) {
  const target::Chip& chip = problem.target.chip;
  Estimate total{.stages = 0};
  for (const Contraction& part : problem.formulation.contractions) {
    const Blocking blocking{part, schedule, problem.target};
    if (!possible(part, blocking, schedule)) return std::nullopt;
    add_part(total, problem, part, blocking, schedule);
  }
  for (const TensorSlot slot : {SlotA, SlotB, SlotC}) {
    const Operand& operand = problem.formulation.tensors.at(slot);
    if (!operand.staged) continue;
    const std::int64_t floats = operand.type.elements() * (slot == SlotC ? schedule.split : 1);
    total.scratch_floats += floats;
    if (problem.constant(slot)) continue;
    const auto contiguous = [](const graph::TensorType& type) {
      return std::ranges::find(type.strides, 1) - type.strides.begin();
    };
    const bool transposed =
        contiguous(operand.type) != contiguous(problem.subgraph.type(operand.id));
    const auto along = static_cast<std::size_t>(contiguous(operand.type));
    const bool in_runs = transposed && along < operand.type.rank();
    total.move += real(floats) *
                  move_cycles(chip, transposed, in_runs ? operand.type.shape[along] : chip.lanes());
    total.memory += 2 * real(floats) * kFloatBytes / costs_of(chip).first_read;
    ++total.stages;
  }
  if (problem.pairing != nullptr) problem.pairing->add_cost(total, chip);
  return total;
}

}  // namespace aoe::kernels
