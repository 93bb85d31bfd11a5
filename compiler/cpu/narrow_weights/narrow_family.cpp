// The space of `dequantize_matmul`: float32 activations times weights that stay 4- or 8-bit.
//
//   product.h       the operands and their sizes
//   panels.h        the packed weights, and how they are widened
//   rounded_rows.h  activations in 8 bits, where the model allows that
//   multiply.h      the knobs, and the loops
#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/cpu/constants.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "compiler/cpu/narrow_weights/multiply.h"
#include "compiler/cpu/narrow_weights/rounded_rows.h"

namespace aoe::compiler::cpu {
namespace narrow {
namespace {

using search::Tiling;

constexpr KnobFields<NarrowSchedule, 8> kNarrowFields{
    {&NarrowSchedule::widen, &NarrowSchedule::rows, &NarrowSchedule::vectors,
     &NarrowSchedule::row_tiles, &NarrowSchedule::column_tiles, &NarrowSchedule::depth_block,
     &NarrowSchedule::unroll, &NarrowSchedule::prefetch}};

constexpr std::int64_t kDefaultDepthBlock = 256;
constexpr std::int64_t kDefaultPrefetch = 2048;

class NarrowFamily final : public CpuFamily {
 public:
  NarrowFamily(const graph::Subgraph& subgraph, Target target)
      : target_(std::move(target)),
        product_(subgraph),
        rounding_(rounding_kernel(product_, target_.chip)) {
    constexpr std::int64_t kMaxRows = 12;
    constexpr std::int64_t kMaxVectors = 8;
    constexpr std::int64_t kMaxTiles = 64;
    const std::int64_t vectors = ir::ceil_div(product_.columns, target_.chip.lanes());
    graph::Dims widenings{kInRegisters, kInScratch};
    graph::Dims distances{0, 512, 1024, 2048, 4096, 8192};
    // Open rows are tuned at one size, which must not cost the others their speed.
    if (product_.is_open()) {
      widenings = {kInScratch};
      distances = {kDefaultPrefetch};
    }
    if (rounding_ != nullptr) widenings = {kToBytes};
    knobs_ = {{"widen", widenings, {"registers", "scratch", "bytes"}},
              {"rows", consecutive_values(1, std::min(product_.rows, kMaxRows))},
              {"vectors", consecutive_values(1, std::min(vectors, kMaxVectors))},
              {"row_tiles", geometric_values(1, std::min(product_.rows, kMaxTiles))},
              {"column_tiles", geometric_values(1, std::min(vectors, kMaxTiles))},
              {"depth_block", powers_of_two(64, 1024)},
              {"unroll", {1, 2, 4}},
              {"prefetch", distances}};
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override { return knobs_; }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<NarrowSchedule> guesses;
    for (const std::int64_t widen : values(&NarrowSchedule::widen))
      guesses.push_back(best_guess(widen));
    if (cycles(guesses.back()) < cycles(guesses.front()))
      std::swap(guesses.front(), guesses.back());
    std::vector<Tiling> starts(guesses.size());
    std::ranges::transform(guesses, starts.begin(),
                           [](const auto& one) { return kNarrowFields.pack(one); });
    return starts;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    NarrowSchedule schedule = kNarrowFields.unpack(tiling);
    while (!fits(schedule)) --(schedule.rows > 1 ? schedule.rows : schedule.vectors);
    const auto limit = [&](Field field, std::int64_t needed) {
      limit_to_extent(schedule.*field, values(field), needed);
    };
    limit(&NarrowSchedule::row_tiles, ir::ceil_div(product_.rows, schedule.rows));
    limit(&NarrowSchedule::column_tiles, blocks_of(schedule).panels);
    if (product_.is_open()) {
      // With one row, only the columns can occupy the threads.
      const std::vector<std::int64_t>& all = values(&NarrowSchedule::column_tiles);
      const std::int64_t share = ir::ceil_div(blocks_of(schedule).panels, target_.threads);
      schedule.column_tiles =
          std::min(schedule.column_tiles, *std::prev(std::ranges::upper_bound(all, share)));
    }
    if (schedule.widen != kInScratch) {
      schedule.depth_block = kDefaultDepthBlock;
      schedule.unroll = 1;
    }
    limit(&NarrowSchedule::depth_block, product_.groups() * product_.group);
    return kNarrowFields.pack(schedule);
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const NarrowSchedule schedule = kNarrowFields.unpack(tiling);
    const std::int64_t tasks = blocks_of(schedule).tasks();
    return {std::log(cycles(schedule)), std::log(term_cycles(schedule, product_.rows)),
            load_balance(tasks, target_.threads), std::log(to_double(tasks))};
  }

  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return cycles(kNarrowFields.unpack(tiling));
  }

  [[nodiscard]] TilingProperties properties(const Tiling& /*tiling*/) const override {
    return {.extensions = rounding_ != nullptr ? rounding_->needs : target::Features{}};
  }

  [[nodiscard]] double least_work_share(std::span<const Tiling> /*starts*/) const override {
    return rounding_ != nullptr ? 1 / rounding_->rate : 1;
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    emit_narrow_product(code, product_, kNarrowFields.unpack(tiling), target_.chip,
                        target_.threads);
  }

 private:
  using Field = std::int64_t NarrowSchedule::*;

  [[nodiscard]] const std::vector<std::int64_t>& values(Field field) const {
    return knobs_[kNarrowFields.index_of(field)].values;
  }
  [[nodiscard]] NarrowBlocks blocks_of(const NarrowSchedule& schedule) const {
    return {product_, schedule, target_.chip.lanes(), product_.rows};
  }

  [[nodiscard]] bool fits(const NarrowSchedule& schedule) const {
    const target::Chip& chip = target_.chip;
    if (schedule.widen == kInScratch) return tile_fits(chip, schedule.rows, schedule.vectors);
    // Bytes need each vector's words and nibbles, a row's factor, a product and a mask.
    if (schedule.widen == kToBytes)
      return (schedule.rows + 2) * schedule.vectors + 3 <= chip.vector_registers();
    return widening_tile_fits(chip, schedule.rows, schedule.vectors);
  }

  /// The cycles for one term of one panel, over all rows.
  [[nodiscard]] double term_cycles(const NarrowSchedule& schedule, std::int64_t all_rows) const {
    const target::Chip& chip = target_.chip;
    const double vectors = to_double(schedule.vectors);
    if (schedule.widen == kInScratch) {
      constexpr double kWidenCycles = 2;
      return grid_cycles(chip, all_rows, schedule.vectors, schedule.rows, schedule.vectors) +
             kWidenCycles * vectors *
                 to_double(ir::ceil_div(all_rows, schedule.rows * schedule.row_tiles));
    }
    const auto tile = [&](std::int64_t rows) {
      constexpr double kWidenInstructions = 2.7;
      constexpr double kInstructionsPerCycle = 3.3;
      if (rows == 0) return 0.0;
      if (schedule.widen == kToBytes) {
        // A run's instructions: for each sum, each vector's nibbles, each row's loads, and the
        // loop.
        const double per_sum = rounding_->short_sums ? 22 : 13;
        const double run = vectors * (per_sum * to_double(rows) + 14) + 5 * to_double(rows) + 10;
        return run / kInstructionsPerCycle / kRunTerms;
      }
      // With open rows, a single one has two sets of sums.
      const double sums = product_.is_open() && rows == 1
                              ? tile_cycles(chip, 2, schedule.vectors) / 2
                              : tile_cycles(chip, rows, schedule.vectors);
      return std::max(
          sums, (vectors * (kWidenInstructions + to_double(rows)) + 1) / kInstructionsPerCycle);
    };
    const std::int64_t whole = all_rows / schedule.rows;
    return to_double(whole) * tile(schedule.rows) + tile(all_rows % schedule.rows);
  }

  /// The estimated wall-clock time. Open rows also count a single one, as in a decoder's step.
  [[nodiscard]] double cycles(NarrowSchedule schedule) const {
    const double typical = cycles(schedule, product_.rows);
    if (!product_.is_open()) return typical;
    if (schedule.widen == kInScratch) schedule.widen = kInRegisters;
    constexpr double kSingleRows = 4;
    return typical + kSingleRows * cycles(schedule, 1);
  }

  [[nodiscard]] double cycles(const NarrowSchedule& schedule, std::int64_t rows) const {
    const target::Chip& chip = target_.chip;
    const NarrowBlocks blocks{product_, schedule, chip.lanes(), rows};
    const double terms = to_double(blocks.panels * product_.depth);
    const std::int64_t additions =
        ir::ceil_div(product_.groups(), schedule.widen == kInScratch ? blocks.block_groups : 1);
    const double results = to_double(rows * blocks.panels * schedule.vectors);
    double total = terms * term_cycles(schedule, rows) + results * to_double(3 + 2 * additions) +
                   100 * to_double(blocks.tasks());

    // Each panel reads its task's activations again, from L3 if they do not fit in L2. Each row
    // tile reads the widened block again, from L2 if that does not fit in L1.
    constexpr double kL3BytesPerCycle = 16;
    constexpr double kL2BytesPerCycle = 128;
    if (3 * blocks.task_rows * product_.depth * kFloatBytes > 2 * chip.l2_bytes)
      total += terms * to_double(rows * kFloatBytes) / kL3BytesPerCycle / 4;
    const std::int64_t row_bytes = schedule.vectors * chip.lanes() * kFloatBytes;
    if (schedule.widen == kInScratch &&
        blocks.block_groups * product_.group * row_bytes >= chip.l1_bytes) {
      total += terms * to_double(ir::ceil_div(rows, schedule.rows) * row_bytes) / kL2BytesPerCycle;
    }
    // Rounded rows widen nothing, so this is all that a further block of rows costs.
    if (schedule.widen == kToBytes)
      total +=
          to_double(blocks.row_tasks * product_.columns * product_.depth) / 2 / kL3BytesPerCycle;
    // The threads finish apart by some part of a task.
    const double waiting = 1 + 0.25 * (target_.threads - 1) / to_double(blocks.tasks());
    return total * waiting / (target_.threads * load_balance(blocks.tasks(), target_.threads));
  }

  [[nodiscard]] NarrowSchedule best_guess(std::int64_t widen) const {
    NarrowSchedule best{.widen = widen,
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
  const MicroKernel* rounding_;
  std::vector<search::Knob> knobs_;
};

}  // namespace
}  // namespace narrow

FamilyPointer make_narrow_product(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<narrow::NarrowFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
