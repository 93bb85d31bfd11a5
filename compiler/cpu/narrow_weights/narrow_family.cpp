// The space of `dequantize_matmul`: float32 activations times weights that stay 4- or 8-bit.
//
//   product.h   the operands and their sizes
//   panels.h    the packed weights, and how they are widened
//   multiply.h  the knobs, and the loops
#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/cpu/constants.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/narrow_weights/multiply.h"

namespace aoe::compiler::cpu {
namespace narrow {
namespace {

using search::Tiling;

constexpr KnobFields<NarrowSchedule, 8> kNarrowFields{
    {&NarrowSchedule::in_scratch, &NarrowSchedule::rows, &NarrowSchedule::vectors,
     &NarrowSchedule::row_tiles, &NarrowSchedule::column_tiles, &NarrowSchedule::depth_block,
     &NarrowSchedule::unroll, &NarrowSchedule::prefetch}};

constexpr std::int64_t kDefaultDepthBlock = 256;
constexpr std::int64_t kDefaultPrefetch = 2048;

class NarrowFamily final : public CpuFamily {
 public:
  NarrowFamily(const graph::Subgraph& subgraph, Target target)
      : target_(std::move(target)), product_(subgraph) {
    constexpr std::int64_t kMaxRows = 12;
    constexpr std::int64_t kMaxVectors = 8;
    constexpr std::int64_t kMaxTiles = 64;
    const std::int64_t vectors = ir::ceil_div(product_.columns, target_.chip.lanes());
    knobs_ = {{"widen", {0, 1}, {"registers", "scratch"}},
              {"rows", consecutive_values(1, std::min(product_.rows, kMaxRows))},
              {"vectors", consecutive_values(1, std::min(vectors, kMaxVectors))},
              {"row_tiles", geometric_values(1, std::min(product_.rows, kMaxTiles))},
              {"column_tiles", geometric_values(1, std::min(vectors, kMaxTiles))},
              {"depth_block", powers_of_two(64, 1024)},
              {"unroll", {1, 2, 4}},
              {"prefetch", {0, 512, 1024, 2048, 4096, 8192}}};
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override { return knobs_; }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::pair guesses{best_guess(0), best_guess(1)};
    if (cycles(guesses.second) < cycles(guesses.first)) std::swap(guesses.first, guesses.second);
    return {kNarrowFields.pack(guesses.first), kNarrowFields.pack(guesses.second)};
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    NarrowSchedule schedule = kNarrowFields.unpack(tiling);
    while (!fits(schedule)) --(schedule.rows > 1 ? schedule.rows : schedule.vectors);
    const auto limit = [&](Field field, std::int64_t needed) {
      limit_to_extent(schedule.*field, values(field), needed);
    };
    limit(&NarrowSchedule::row_tiles, ir::ceil_div(product_.rows, schedule.rows));
    limit(&NarrowSchedule::column_tiles, blocks_of(schedule).panels);
    if (schedule.in_scratch == 0) {
      schedule.depth_block = kDefaultDepthBlock;
      schedule.unroll = 1;
    }
    limit(&NarrowSchedule::depth_block, product_.groups() * product_.group);
    return kNarrowFields.pack(schedule);
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const NarrowSchedule schedule = kNarrowFields.unpack(tiling);
    const std::int64_t tasks = blocks_of(schedule).tasks();
    return {std::log(cycles(schedule)), std::log(term_cycles(schedule)),
            load_balance(tasks, target_.threads), std::log(to_double(tasks))};
  }

  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return cycles(kNarrowFields.unpack(tiling));
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    emit_narrow_product(code, product_, kNarrowFields.unpack(tiling), target_.chip);
  }

 private:
  using Field = std::int64_t NarrowSchedule::*;

  [[nodiscard]] const std::vector<std::int64_t>& values(Field field) const {
    return knobs_[kNarrowFields.index_of(field)].values;
  }
  [[nodiscard]] NarrowBlocks blocks_of(const NarrowSchedule& schedule) const {
    return {product_, schedule, target_.chip.lanes()};
  }

  /// Widening in registers also holds each vector's bytes, each row's factor, and some masks.
  [[nodiscard]] bool fits(const NarrowSchedule& schedule) const {
    if (schedule.in_scratch != 0) return tile_fits(target_.chip, schedule.rows, schedule.vectors);
    return (schedule.rows + 1) * (schedule.vectors + 1) + 2 <= target_.chip.vector_registers();
  }

  /// The cycles for one term of one panel, over all rows.
  [[nodiscard]] double term_cycles(const NarrowSchedule& schedule) const {
    const target::Chip& chip = target_.chip;
    const double vectors = to_double(schedule.vectors);
    if (schedule.in_scratch != 0) {
      constexpr double kWidenCycles = 2;
      return grid_cycles(chip, product_.rows, schedule.vectors, schedule.rows, schedule.vectors) +
             kWidenCycles * vectors * to_double(blocks_of(schedule).row_tasks);
    }
    const auto tile = [&](std::int64_t rows) {
      constexpr double kWidenInstructions = 2.7;
      constexpr double kInstructionsPerCycle = 3.3;
      if (rows == 0) return 0.0;
      return std::max(
          tile_cycles(chip, rows, schedule.vectors),
          (vectors * (kWidenInstructions + to_double(rows)) + 1) / kInstructionsPerCycle);
    };
    const std::int64_t whole = product_.rows / schedule.rows;
    return to_double(whole) * tile(schedule.rows) + tile(product_.rows % schedule.rows);
  }

  /// The estimated wall-clock time.
  [[nodiscard]] double cycles(const NarrowSchedule& schedule) const {
    const target::Chip& chip = target_.chip;
    const NarrowBlocks blocks = blocks_of(schedule);
    const double terms = to_double(blocks.panels * product_.depth);
    const std::int64_t additions =
        ir::ceil_div(product_.groups(), schedule.in_scratch != 0 ? blocks.block_groups : 1);
    const double results = to_double(product_.rows * blocks.panels * schedule.vectors);
    double total = terms * term_cycles(schedule) + results * to_double(3 + 2 * additions) +
                   100 * to_double(blocks.tasks());

    // Each panel reads its task's activations again, from L3 if they do not fit in L2. Each row
    // tile reads the widened block again, from L2 if that does not fit in L1.
    constexpr double kL3BytesPerCycle = 16;
    constexpr double kL2BytesPerCycle = 128;
    if (3 * blocks.task_rows * product_.depth * kFloatBytes > 2 * chip.l2_bytes)
      total += terms * to_double(product_.rows * kFloatBytes) / kL3BytesPerCycle / 4;
    const std::int64_t row_bytes = schedule.vectors * chip.lanes() * kFloatBytes;
    if (schedule.in_scratch != 0 &&
        blocks.block_groups * product_.group * row_bytes >= chip.l1_bytes) {
      total += terms * to_double(ir::ceil_div(product_.rows, schedule.rows) * row_bytes) /
               kL2BytesPerCycle;
    }
    // The threads finish apart by some part of a task.
    const double waiting = 1 + 0.25 * (target_.threads - 1) / to_double(blocks.tasks());
    return total * waiting / (target_.threads * load_balance(blocks.tasks(), target_.threads));
  }

  [[nodiscard]] NarrowSchedule best_guess(std::int64_t in_scratch) const {
    NarrowSchedule best{.in_scratch = in_scratch,
                        .depth_block = kDefaultDepthBlock,
                        .unroll = 4,
                        .prefetch = kDefaultPrefetch};
    double least = cycles(best);
    const auto consider = [&](const NarrowSchedule& candidate) {
      if (!fits(candidate) || cycles(candidate) >= least) return;
      best = candidate;
      least = cycles(best);
    };
    NarrowSchedule trial = best;
    for (const std::int64_t rows : values(&NarrowSchedule::rows)) {
      for (const std::int64_t vectors : values(&NarrowSchedule::vectors)) {
        for (const std::int64_t row_tiles : values(&NarrowSchedule::row_tiles)) {
          trial.rows = rows;
          trial.vectors = vectors;
          trial.row_tiles = row_tiles;
          consider(trial);
        }
      }
    }
    trial = best;
    for (const std::int64_t column_tiles : values(&NarrowSchedule::column_tiles)) {
      trial.column_tiles = column_tiles;
      consider(trial);
    }
    return best;
  }

  Target target_;
  NarrowProduct product_;
  std::vector<search::Knob> knobs_;
};

}  // namespace
}  // namespace narrow

FamilyPointer make_narrow_product(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<narrow::NarrowFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
