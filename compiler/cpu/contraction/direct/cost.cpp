// Decides which direct schedules are valid, and estimates their time.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "compiler/cpu/contraction/direct/blocking.h"
#include "compiler/cpu/contraction/direct/direct.h"
#include "compiler/cpu/contraction/staging.h"
#include "compiler/cpu/micro_kernel/costs.h"
#include "compiler/cpu/micro_kernel/inner_product.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::contraction {
namespace {

constexpr double kL2BytesPerCycle = 28;

double packing_cycles(const Contraction& part, TensorSlot operand, std::int64_t run,
                      const target::Chip& chip) {
  const std::int64_t stride = part.across(operand).back().strides[operand];
  if (stride == 1 || stride == 2) return to_double(stride) * move_cycles(chip, false, run);
  const auto contiguous = std::ranges::find(
      part.depth, 1, [&](const StridedAxis& axis) { return axis.strides[operand]; });
  if (contiguous == part.depth.end()) return 2;
  return move_cycles(chip, true, run) * to_double(ir::round_up(contiguous->extent, chip.lanes())) /
         to_double(contiguous->extent);
}

bool possible(const Contraction& part, const Blocking& blocking,
              const ContractionSchedule& schedule, std::ptrdiff_t bounds) {
  if (blocking.split > blocking.depth.blocks) return false;
  const StridedAxis& depth = part.depth.back();
  if (depth.extent == 0) return schedule.algorithm != InnerProduct;
  // Virtual padding is tested once for each run of the innermost loop, so a run must stay in one
  // pixel.
  if (schedule.padding == VirtualPadding &&
      (schedule.pack_a != Unpacked || depth.strides[SlotA] != 1 ||
       std::count(depth.strides.end() - bounds, depth.strides.end(), 0) < bounds)) {
    return false;
  }
  if (schedule.algorithm == Dot) return depth.strides[SlotA] == 1 && depth.strides[SlotB] == 1;
  if (schedule.algorithm == InnerProduct) {
    const StridedAxis& rows = part.rows.back();
    const bool transposes = part.rows.size() == 1 && !part.tabled && rows.stride(SlotA).is(1);
    return (depth.stride(SlotA).is(1) || transposes) && !part.columns[0].open() &&
           (schedule.pack_a != Whole || !part.tabled);
  }
  // Any other strides would need gathers and scatters, which cost more than the multiply-adds.
  return (schedule.pack_b != Unpacked || part.columns.back().strides[SlotB] <= 2) &&
         (schedule.pack_a == Unpacked || (part.rows.size() == 1 && !part.tabled));
}

/// The cycles to pack and scale one term of an operand for the inner product.
double scaling_cycles(const Contraction& part, const Blocking& blocking, TensorSlot operand,
                      const target::Chip& chip) {
  const SideBlocking& side = blocking.side(operand);
  const double scaling = kInnerProductCosts.scale_vector / chip.lanes();
  const double copying = packing_cycles(part, operand, side.tile * side.width, chip);
  if (operand == SlotB) return scaling + copying;
  const double rows = scaling + kInnerProductCosts.scale_row / to_double(blocking.depth.steps());
  if (part.depth.back().strides[SlotA] != 1) return rows + move_cycles(chip, true, side.tile);
  const bool one_run = blocking.depth.cut + 1 == part.depth.size();
  return rows + (one_run ? 0 : move_cycles(chip, false, part.depth.back().extent));
}

/// The bytes of cache lines that a tile touches in one step of the reduction.
double bytes_per_step(const Contraction& part, const SideBlocking& side, TensorSlot operand,
                      bool packed) {
  const double bytes = to_double(side.tile * side.width) * kFloatBytes;
  const std::int64_t stride = std::abs(part.depth.back().strides[operand]);
  if (packed || to_double(stride) * kFloatBytes < kLineBytes) return bytes;
  const bool adjacent = part.across(operand).back().strides[operand] <= 2;
  return adjacent ? bytes + kLineBytes : to_double(side.tile) * kLineBytes;
}

/// Whether a tile's rows map to so few L1 sets that they evict each other. One way of L1 is a page.
bool overfills_sets(const Contraction& part, const SideBlocking& side, TensorSlot operand,
                    const target::Chip& chip) {
  constexpr std::int64_t kPageFloats = 1024;
  const std::int64_t stride = part.across(operand).back().strides[operand] * side.width;
  const std::int64_t sets = kPageFloats / std::gcd(stride, kPageFloats);
  const double ways = to_double(chip.l1_bytes) / kFloatBytes / kPageFloats;
  return stride != 0 && to_double(ir::ceil_div(side.tile, sets)) >= ways;
}

/// The cycles to write `results` vectors, if each task keeps `task_bytes` of operands in L2.
double writing_cycles(const Blocking& blocking, const ContractionSchedule& schedule,
                      const target::Chip& chip, double results, double task_bytes) {
  const double result_bytes = results * to_double(blocking.columns.width) * kFloatBytes;
  const double block_bytes = result_bytes * to_double(blocking.split) / to_double(blocking.tasks());
  const bool resident = block_bytes + task_bytes < 0.5 * to_double(chip.l2_bytes);
  // Results are written in runs as wide as the tile, or as wide as the block if the rows are held.
  const std::int64_t run_tiles = schedule.hold_rows != 0 ? blocking.columns.block_tiles() : 1;
  const double run_bytes =
      to_double(run_tiles * blocking.columns.tile * blocking.columns.width) * kFloatBytes;
  const double most = schedule.algorithm == InnerProduct ? kInnerProductCosts.short_runs : 2;
  const double broken =
      run_tiles == blocking.columns.tiles ? 1 : 1 + std::min(most, 384 / run_bytes);
  return broken * result_bytes * to_double(resident ? blocking.split : blocking.depth.blocks) /
         costs_of(chip).write;
}

/// The factor on the time of reading an operand from memory: below 1 if that overlaps with the
/// arithmetic, and above 1 if it stalls. `stride` is along the depth.
double exposed_share(const Blocking& blocking, const SideBlocking& side, std::int64_t packing,
                     std::int64_t stride, bool streams, const Costs& costs) {
  double exposed = 1;
  if (streams)
    exposed -=
        0.7 * std::min(1.0, to_double(blocking.depth.steps()) / (packing == Whole ? 96 : 512));
  // Packing stalls on all that it reads. So does reading down a column that does not fit in L1.
  if (packing == PerBlock) exposed = costs.packing_wait;
  if (packing == Unpacked && stride >= 16 && side.tiles > 1) {
    exposed = 0.7 + std::min(1.5, to_double(stride * blocking.depth.steps()) / 32768);
  }
  if (packing != Whole && stride > 1 && side.blocks > 1) {
    exposed *= 1 + costs.short_piece_bytes /
                       (to_double(side.block_tiles() * side.tile * side.width) * kFloatBytes);
  }
  return exposed;
}

/// The cycles that all register tiles of one matrix take for one term.
double term_cycles(const DirectContraction& direct, const Contraction& part,
                   const Blocking& blocking, bool inner_product) {
  const target::Chip& chip = direct.target.chip;
  const SideBlocking& rows = blocking.rows;
  const SideBlocking& columns = blocking.columns;
  if (!inner_product) {
    return grid_cycles(chip, rows.units, columns.units, rows.tile, columns.tile,
                       direct.micro_kernel());
  }
  const double cycles = sum_over_tiles(rows.units, columns.units, rows.tile, columns.tile,
                                       [&](std::int64_t height, std::int64_t width) {
                                         return inner_product_tile_cycles(chip, height, width);
                                       });
  if (part.depth.size() == 1) return cycles;
  const InnerProductCosts& costs = kInnerProductCosts;
  return cycles * (direct.constant(SlotB) ? costs.windows : costs.windows_and_filter);
}

double largest_block_share(const SideBlocking& side) {
  return std::min(1.0, to_double(side.block_tiles() * side.tile) / to_double(side.units));
}

/// A stage that packs `floats` floats of one side, which takes `cycles` if they are cached.
void add_packing_stage(Estimate& total, const Target& target, const Blocking& blocking,
                       const SideBlocking& side, bool inner_product, double cycles, double floats) {
  const double moving = 3 * floats * kFloatBytes / costs_of(target.chip).first_read;
  total.move += cycles;
  total.memory += moving;
  ++total.stages;
  // A task scales at least one tile of one depth block, which may leave threads idle.
  const double most_tasks = to_double(blocking.batch * side.tiles * blocking.depth.blocks);
  if (inner_product && most_tasks > 1)
    total.waiting += (cycles + moving) * std::max(1 / most_tasks - 1.0 / target.threads, 0.0);
}

void add_part(Estimate& total, const DirectContraction& direct, const Contraction& part,
              const Blocking& blocking, const ContractionSchedule& schedule) {
  const target::Chip& chip = direct.target.chip;
  const Costs costs = costs_of(chip);
  const bool dot = schedule.algorithm == Dot;
  const double batch = to_double(blocking.batch);
  const double depth = to_double(product_of(extents_of(part.depth)));
  const double tiles = batch * to_double(blocking.rows.tiles * blocking.columns.tiles);
  const double results = batch * to_double(blocking.rows.units * blocking.columns.units);
  const std::int64_t run =
      std::max<std::int64_t>(std::min(part.depth.back().extent, blocking.depth.steps()), 1);
  const double steps =
      dot ? depth * to_double(ir::ceil_div(run, chip.lanes())) / to_double(run) : depth;

  const bool inner_product = schedule.algorithm == InnerProduct;
  double step_cycles = batch * term_cycles(direct, part, blocking, inner_product);
  double l2_bytes = 0;
  double task_bytes = 0;
  for (const TensorSlot operand : {SlotA, SlotB}) {
    const SideBlocking& side = blocking.side(operand);
    const SideBlocking& other = blocking.side(operand == SlotA ? SlotB : SlotA);
    const std::int64_t packing = schedule.packing(operand);
    const Operand& tensor = direct.lowering.tensors.at(operand);
    const bool held = (operand == SlotA) == (schedule.hold_rows != 0);
    const double step_bytes = bytes_per_step(part, side, operand, packing != Unpacked);
    const double tile_bytes = step_bytes * to_double(blocking.depth.steps());
    const double unrolled = batch * to_double(side.units * side.width) * depth;
    // Windows overlap, so an unpacked image is smaller than its im2col matrix.
    double floats = packing == Whole ? unrolled : std::min(unrolled, to_double(tensor.elements()));
    const double overlap = packing == Unpacked && unrolled > 0 ? floats / unrolled : 1;
    if (tensor.narrow() && packing != Whole) floats /= 2;
    // Widening a vector competes with the multiply-adds that use it.
    if (tensor.narrow() && packing == Unpacked) step_cycles *= 1 + 0.8 / to_double(other.tile);

    // Strides that are multiples of a kilobyte map to few cache sets, and defeat the prefetchers.
    const std::int64_t stride = std::abs(part.depth.back().strides[operand]);
    if (packing == Unpacked && stride >= 128) {
      const bool crowded = stride >= 512 || stride % 256 == 0;
      step_cycles *=
          crowded ? 1.2 + std::min(1.5, to_double(blocking.depth.steps()) / 512)
                  : 1.02 + 0.2 * std::min(1.0, to_double(stride * blocking.depth.steps()) / 65536);
    }
    if (packing == Unpacked && overfills_sets(part, side, operand, chip)) step_cycles *= 2;
    double passes = to_double(other.blocks);
    if (held) total.l1_share = tile_bytes * overlap / to_double(chip.l1_bytes);
    if (!held || total.l1_share > 0.55) l2_bytes += step_bytes * overlap * (dot ? chip.lanes() : 1);
    if (!held || packing == PerBlock) {
      const double block_bytes = tile_bytes * overlap * to_double(side.block_tiles());
      task_bytes += block_bytes;
      if (block_bytes > 0.35 * to_double(chip.l2_bytes))
        passes = held ? 3 * passes : to_double(other.tiles);
    }
    if (floats * kFloatBytes < 0.3 * to_double(chip.l2_bytes))
      passes = std::min(passes, to_double(direct.target.threads));
    // If the held operand is contiguous, its next tile is fetched while this one is in use.
    const bool streams =
        (held || other.tiles == 1) && (packing == Whole || (packing == Unpacked && stride == 1));
    double exposed = exposed_share(blocking, side, packing, stride, streams, costs);
    if (inner_product && operand == SlotA && stride == 1) exposed = kInnerProductCosts.row_wait;
    if (inner_product && direct.constant(operand) && !streams)
      exposed = kInnerProductCosts.weights_wait;
    const double bytes = floats * kFloatBytes;
    const double read = direct.constant(operand) ? costs.weights_read : costs.first_read;
    const double reread = bytes > to_double(chip.l3_bytes) / 4 ? costs.first_read : costs.reread;
    total.memory += exposed * bytes * (1 / read + (passes - 1) / reread);
    // An operand that streams from memory competes with reads from L2 for the same few fill
    // buffers.
    if (streams && packing == Whole &&
        total.l1_share > (inner_product ? kInnerProductCosts.l1_share : 1)) {
      total.memory += 0.5 * bytes * passes / reread;
    }

    double pack = direct.only_widens(part, operand, schedule)
                      ? move_cycles(chip, false, run) / 2
                      : packing_cycles(part, operand, side.tile * side.width, chip);
    pack = unrolled * (inner_product ? scaling_cycles(part, blocking, operand, chip) : pack);
    if (packing == PerBlock) total.move += pack * to_double(other.blocks);
    if (packing == Whole) total.scratch_floats += static_cast<std::int64_t>(unrolled);
    if (packing == Whole && !direct.constant(operand))
      add_packing_stage(total, direct.target, blocking, side, inner_product, pack, unrolled);
  }
  const double runs = tiles * depth / to_double(run) * to_double(blocking.rows.tile);
  if (schedule.padding == VirtualPadding) total.overhead += runs * (part.tabled ? 2 : 4);
  if (part.tabled)
    total.overhead += 2 * batch * to_double(blocking.rows.units * blocking.columns.blocks);
  // If each row needs its own pointer, the general registers run out.
  if ((!blocking.rows.regular() || schedule.padding == VirtualPadding || part.tabled) &&
      schedule.pack_a == Unpacked) {
    step_cycles *= blocking.rows.tile > 9 ? 1.3 : 1.03;
    total.overhead +=
        tiles * to_double(blocking.depth.blocks * blocking.rows.tile) * (part.tabled ? 1 : 5);
  }
  // The dot algorithm loads whole vectors of both operands, often across cache lines.
  if (dot) step_cycles *= 1.35;
  if (schedule.pack_b == Unpacked && part.columns.back().strides[SlotB] == 2) step_cycles *= 1.3;
  if (schedule.pack_b == Unpacked && part.columns.size() > 1 &&
      part.columns.back().extent % blocking.columns.width != 0) {
    step_cycles *= costs.masked;
  }
  total.multiply +=
      steps * direct.lowering.used_taps *
      (std::max(step_cycles, tiles * l2_bytes / kL2BytesPerCycle) + tiles * l2_bytes / 500);
  const bool scattered = !dot && part.columns.back().strides[SlotC] != 1;
  const double per_result = (dot ? 8 : costs.result) +
                            (inner_product ? kInnerProductCosts.result : 0) +
                            (scattered ? 6 * chip.lanes() : 0);
  total.overhead += to_double(blocking.depth.blocks) * (costs.tile * tiles + per_result * results) +
                    costs.run * tiles * depth / to_double(run);

  total.memory += writing_cycles(blocking, schedule, chip, results, task_bytes);
  total.l2_share = std::max(total.l2_share, task_bytes / to_double(chip.l2_bytes));
  total.scratch_floats +=
      static_cast<std::int64_t>(task_bytes / kFloatBytes) * direct.target.threads;
  total.tasks = blocking.tasks();
  if (!part.open()) {
    total.largest_task = largest_block_share(blocking.rows) *
                         largest_block_share(blocking.columns) /
                         to_double(blocking.batch * blocking.split);
  }
  ++total.stages;
}

}  // namespace

std::optional<Estimate> estimate_direct(const DirectContraction& direct,
                                        const ContractionSchedule& schedule) {
  const target::Chip& chip = direct.target.chip;
  Estimate total{.stages = 0};
  for (const Contraction& part : direct.lowering.contractions) {
    const Blocking blocking{part, schedule, direct.target};
    if (!possible(part, blocking, schedule, std::ssize(direct.lowering.bounds)))
      return std::nullopt;
    add_part(total, direct, part, blocking, schedule);
  }
  Staging{direct.subgraph, direct.lowering, schedule.split}.add_cost(total, chip);
  if (direct.lane_packing != nullptr) direct.lane_packing->add_cost(total, chip);
  return total;
}

}  // namespace aoe::compiler::cpu::contraction
