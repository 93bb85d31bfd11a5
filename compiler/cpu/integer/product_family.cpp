// The space of integer matmuls and convolutions.
//
//   product.h        the operator as matrix products
//   flat_axes.h      the offsets of rows and pixels
//   image.h          the first operand, padded and converted
//   weights.h        the second operand, packed
//   multiply.h       the knobs, and the loops around the register tile
//   short_sums.h     16-bit sums, for x86 without VNNI
//   amx_block.h      the loops around AMX's tile registers
//   result_writer.h  the epilogue, with requantisation; window.cpp shares it
#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/cpu/family.h"
#include "compiler/cpu/integer/amx_block.h"
#include "compiler/cpu/integer/image.h"
#include "compiler/cpu/integer/multiply.h"

namespace aoe::compiler::cpu {
namespace integer {
namespace {

using search::Tiling;

constexpr KnobFields<ProductSchedule, 10> kProductFields{
    {&ProductSchedule::instruction, &ProductSchedule::rows, &ProductSchedule::vectors,
     &ProductSchedule::row_tiles, &ProductSchedule::column_tiles, &ProductSchedule::share_columns,
     &ProductSchedule::unroll, &ProductSchedule::prefetch_weights,
     &ProductSchedule::prefetch_result, &ProductSchedule::gather}};

/// Cycles, summed over all threads.
struct ProductEstimate {
  double multiply = 0;
  double overhead = 0;  ///< Around the tiles, and in the epilogue.
  double memory = 0;
  double l1_share = 0;  ///< What a block's sums take of L1.
  std::int64_t tasks = 1;
  std::int64_t column_tasks = 1;  ///< For each block of rows.
};

class ProductFamily final : public CpuFamily {
 public:
  ProductFamily(const graph::Subgraph& subgraph, Target target)
      : target_(std::move(target)), product_(subgraph, target_.chip) {
    for (const MicroKernel& row : micro_kernels()) {
      if (row.sum == ir::kInt32 && row.runs_on(target_.chip) &&
          (row.weight_bits >= product_.weight_bits || (row.short_sums && product_.few_outliers))) {
        kernels_.push_back(&row);
      }
    }
    knobs_ = make_knobs();
  }

  [[nodiscard]] std::vector<search::Knob> knobs() const override { return knobs_; }

  /// The best guess for each micro-kernel and each order of the tasks.
  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::set<std::pair<double, Tiling>> guesses;
    for (std::int64_t instruction = 0; instruction < std::ssize(kernels_); ++instruction) {
      for (const std::int64_t share_columns : {0, 1}) {
        const ProductSchedule best =
            best_guess({.instruction = instruction, .share_columns = share_columns});
        guesses.emplace(cycles(best), kProductFields.pack(best));
      }
    }
    constexpr double kWorthTrying = 1.2;
    std::vector<Tiling> starts;
    // No measurement backs the estimate for AMX, so always try vector registers too.
    bool has_vectors = false;
    for (const auto& [cost, tiling] : guesses) {
      const bool is_first_with_vectors =
          !has_vectors && !kernel(kProductFields.unpack(tiling)).tiles;
      if (cost <= kWorthTrying * guesses.begin()->first || is_first_with_vectors)
        starts.push_back(tiling);
      has_vectors = has_vectors || is_first_with_vectors;
    }
    return starts;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    return kProductFields.pack(repaired(kProductFields.unpack(tiling)));
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const ProductSchedule schedule = kProductFields.unpack(tiling);
    const ProductEstimate guess = estimate(schedule);
    return {std::log(cycles(schedule)),      std::log(guess.multiply),
            guess.overhead / guess.multiply, guess.memory / guess.multiply,
            std::log1p(guess.l1_share),      load_balance(guess.tasks, target_.threads),
            std::log(to_double(guess.tasks))};
  }

  [[nodiscard]] TilingProperties properties(const Tiling& tiling) const override {
    return {.extensions = kernel(kProductFields.unpack(tiling)).needs};
  }

  [[nodiscard]] double least_work_share(std::span<const Tiling> /*starts*/) const override {
    return 1 / std::ranges::max(kernels_, {}, &MicroKernel::rate)->rate;
  }

  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return cycles(kProductFields.unpack(tiling));
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const ProductSchedule schedule = kProductFields.unpack(tiling);
    emit_product(code, product_, kernel(schedule), with_tile(schedule), target_.threads);
  }

 private:
  using Field = std::int64_t ProductSchedule::*;

  [[nodiscard]] const MicroKernel& kernel(const ProductSchedule& schedule) const {
    return *kernels_[schedule.instruction];
  }
  [[nodiscard]] const std::vector<std::int64_t>& values(Field field) const {
    return knobs_[kProductFields.index_of(field)].values;
  }
  [[nodiscard]] std::int64_t all_vectors() const {
    return ir::ceil_div(product_.columns, target_.chip.lanes());
  }

  [[nodiscard]] AmxUnits amx_units(const ProductSchedule& schedule) const {
    return {product_, kernel(schedule), schedule.gather != 0, product_.rows};
  }
  /// On AMX, the tile does not come from the knobs `rows` and `vectors`. This fills it in.
  [[nodiscard]] ProductSchedule with_tile(ProductSchedule schedule) const {
    if (!kernel(schedule).tiles) return schedule;
    schedule.rows = amx_units(schedule).tile_rows();
    schedule.vectors = 2 * kAmxSide / target_.chip.lanes();
    return schedule;
  }

  [[nodiscard]] std::vector<search::Knob> make_knobs() const {
    constexpr std::int64_t kMaxRows = 12;
    constexpr std::int64_t kMaxVectors = 6;
    constexpr std::int64_t kMaxTiles = 64;
    std::vector<std::string> names;
    names.reserve(kernels_.size());
    for (const MicroKernel* row : kernels_) names.emplace_back(row->name);
    const bool has_tiles = std::ranges::any_of(kernels_, &MicroKernel::tiles);
    return {{"instruction", consecutive_values(0, std::ssize(kernels_) - 1), names},
            {"rows", consecutive_values(1, std::min(product_.rows, kMaxRows))},
            {"vectors", consecutive_values(1, std::min(all_vectors(), kMaxVectors))},
            {"row_tiles", geometric_values(1, std::min(product_.rows, kMaxTiles))},
            {"column_tiles", geometric_values(1, std::min(all_vectors(), kMaxTiles))},
            {"share", {0, 1}, {"rows", "columns"}},
            {"unroll", {1, 2, 4}},
            {"prefetch_weights", {0, 1}, {"no", "yes"}},
            {"prefetch_result", {0, 1}, {"no", "yes"}},
            {"gather", consecutive_values(0, has_tiles ? 1 : 0), {"no", "yes"}}};
  }

  /// Whether the tile fits in registers, with those that its instruction needs for itself.
  [[nodiscard]] bool fits(const ProductSchedule& schedule) const {
    const MicroKernel& row = kernel(schedule);
    const std::int64_t temporaries = row.needs.empty() ? 2 : 0;
    return schedule.rows * schedule.vectors + std::min(schedule.rows, schedule.vectors) + 1 +
               temporaries <=
           target_.chip.vector_registers();
  }

  /// A matmul with open rows may get one tile of them, so its columns must occupy the threads.
  [[nodiscard]] std::int64_t most_column_tiles(const ProductSchedule& tile) const {
    const std::vector<std::int64_t>& all = values(&ProductSchedule::column_tiles);
    if (product_.grouped || product_.extents.rows.constant()) return all.back();
    const std::int64_t share = ir::ceil_div(
        product_.matrices * ir::ceil_div(all_vectors(), tile.vectors), target_.threads);
    return *std::prev(std::ranges::upper_bound(all, share));
  }

  [[nodiscard]] ProductSchedule repaired(ProductSchedule schedule) const {
    if (kernel(schedule).tiles) {
      schedule.rows = schedule.vectors = schedule.unroll = 1;
      schedule.prefetch_weights = schedule.prefetch_result = 0;
      schedule.gather = amx_units(schedule).gathers ? 1 : 0;
    } else {
      schedule.gather = 0;
    }
    while (!fits(schedule)) --schedule.rows;
    const ProductSchedule tile = with_tile(schedule);
    const auto limit = [&](Field field, std::int64_t tiles) {
      limit_to_extent(schedule.*field, values(field), tiles);
    };
    limit(&ProductSchedule::row_tiles, ir::ceil_div(product_.rows, tile.rows));
    limit(&ProductSchedule::column_tiles, ir::ceil_div(all_vectors(), tile.vectors));
    schedule.column_tiles = std::min(schedule.column_tiles, most_column_tiles(tile));
    const ProductBlocks blocks{product_, with_tile(schedule), target_.chip.lanes()};
    if (blocks.rows.count == 1 || blocks.vectors.count == 1) schedule.share_columns = 0;
    if (kernel(schedule).short_sums) schedule.unroll = 2;
    return schedule;
  }

  /// The cycles in the tiles of one block, and in gathering its windows.
  [[nodiscard]] double amx_block_cycles(const ProductSchedule& schedule,
                                        const ProductBlocks& blocks) const {
    const AmxUnits units = amx_units(schedule);
    const DepthLayout depth{product_, kernel(schedule)};
    const std::int64_t rows = units.count(blocks.rows.size)->integer;
    const std::int64_t columns = ir::ceil_div(blocks.vectors.size * target_.chip.lanes(), kAmxSide);
    const std::int64_t ones = product_.needs_row_sums() ? 1 : 0;
    const double instructions = to_double(depth.typical_steps) / to_double(units.instruction_steps);
    const double tiles = to_double(ir::ceil_div(rows, 2) * (ir::ceil_div(columns, 2) + ones));
    const double copies =
        to_double(blocks.rows.size * depth.runs *
                  ir::ceil_div(depth.typical_steps / depth.runs, target_.chip.lanes()));
    return instructions * (amx_grid_cycles(rows, columns) + amx_grid_cycles(rows, ones)) +
           tiles * kAmxTileCycles + kAmxTaskCycles +
           (units.gathers ? 10 * to_double(blocks.rows.size) + 2.5 * copies : 0);
  }

  [[nodiscard]] ProductEstimate estimate(const ProductSchedule& knobs) const {
    const ProductSchedule schedule = with_tile(knobs);
    const target::Chip& chip = target_.chip;
    const MicroKernel& row = kernel(schedule);
    const ProductBlocks blocks{product_, schedule, chip.lanes()};
    const double matrices = to_double(product_.matrices);
    const double steps = to_double(DepthLayout{product_, row}.typical_steps);
    const std::int64_t vectors =
        all_vectors() + (product_.needs_row_sums() ? blocks.vectors.count : 0);
    const double results = matrices * to_double(product_.rows * vectors);
    const double tiles = results / to_double(schedule.rows * schedule.vectors);
    const double stores = to_double(blocks.vectors.count * ir::ceil_div(blocks.vectors.size, 4));

    ProductEstimate guess{
        .multiply = matrices * steps *
                    grid_cycles(chip, product_.rows, vectors, schedule.rows, schedule.vectors, row),
        .overhead = (row.tiles ? 0 : to_double(8 + 2 * schedule.rows) * tiles) + 3 * results +
                    4 * matrices * to_double(product_.rows) * stores +
                    150 * to_double(blocks.tasks),
        .l1_share = to_double(blocks.rows.size * blocks.vectors.size * chip.vector_bits() / 8) /
                    to_double(chip.l1_bytes),
        .tasks = blocks.tasks,
        .column_tasks = blocks.tasks / blocks.rows.count};
    if (row.tiles) guess.multiply = to_double(blocks.tasks) * amx_block_cycles(schedule, blocks);
    // Each block of rows brings each panel into the cache anew, and short sums then scan it.
    guess.overhead +=
        (row.short_sums ? 1.5 : 1) * matrices * steps * to_double(blocks.rows.count * vectors);
    if (row.short_sums) guess.overhead += 1.5 * results;
    guess.overhead += std::clamp(guess.l1_share - 0.5, 0.0, 1.0) * results;
    const double image_bytes = matrices * to_double(product_.rows * product_.channels);
    if (!reads_image_in_place(product_, row)) guess.overhead += 1000 + image_bytes / 8;

    // An operand that neighbouring tasks share is read once. Each thread reads all of the other
    // operand, and again for each of its blocks if that does not fit in L2.
    const double weight_bytes = matrices * to_double(product_.terms() * product_.columns);
    const bool shares_columns = schedule.share_columns != 0 || blocks.rows.count == 1;
    const double other = shares_columns ? image_bytes : weight_bytes;
    std::int64_t reads = shares_columns ? blocks.vectors.count : blocks.rows.count;
    if (2 * other < to_double(chip.l2_bytes))
      reads = std::min<std::int64_t>(reads, target_.threads);
    constexpr double kBytesPerCycle = 16;
    guess.memory = (image_bytes + weight_bytes + other * to_double(reads - 1)) / kBytesPerCycle;
    // Neighbouring layers usually give each thread its own rows. Any other division moves the image
    // and the result between cores, which is slower than reading weights.
    if (shares_columns && product_.rows > 1) {
      constexpr double kBytesPerCycleBetweenCores = 4;
      const double moved = image_bytes + matrices * to_double(product_.rows * product_.columns);
      guess.memory += moved * (1 - 1.0 / target_.threads) / kBytesPerCycleBetweenCores;
    }
    return guess;
  }

  /// The estimated wall-clock time at the typical sizes.
  [[nodiscard]] double cycles(const ProductSchedule& schedule) const {
    const ProductEstimate guess = estimate(schedule);
    // The threads finish apart by some part of a task.
    const double waiting = 1 + 0.25 * (target_.threads - 1) / to_double(guess.tasks);
    return (guess.multiply + guess.overhead + guess.memory) * waiting /
           (target_.threads * load_balance(guess.tasks, target_.threads));
  }

  /// Also counts a run with a single tile of rows, which wants few and balanced tasks.
  [[nodiscard]] double cycles_with_few_rows(const ProductSchedule& schedule) const {
    const ProductSchedule tile = with_tile(schedule);
    const ProductEstimate guess = estimate(schedule);
    constexpr double kTaskCycles = 300;
    constexpr double kRuns = 4;
    const double work = guess.multiply / to_double(ir::ceil_div(product_.rows, tile.rows)) +
                        kTaskCycles * to_double(guess.column_tasks);
    return cycles(schedule) +
           kRuns * work / (target_.threads * load_balance(guess.column_tasks, target_.threads));
  }

  /// Chooses the register tile, and then the blocks.
  [[nodiscard]] ProductSchedule best_guess(ProductSchedule best) const {
    auto cost_of = &ProductFamily::cycles;
    const auto choose = [&](Field first, Field second) {
      const ProductSchedule base = best;
      double least = (this->*cost_of)(best);
      for (const std::int64_t one : values(first)) {
        for (const std::int64_t other : values(second)) {
          ProductSchedule candidate = base;
          candidate.*first = one;
          candidate.*second = other;
          if (!fits(candidate)) continue;
          const double cost = (this->*cost_of)(candidate);
          if (cost >= least) continue;
          least = cost;
          best = candidate;
        }
      }
    };
    best.row_tiles = std::min<std::int64_t>(16, values(&ProductSchedule::row_tiles).back());
    best.column_tiles = std::min<std::int64_t>(4, values(&ProductSchedule::column_tiles).back());
    for (int round = 0; round < 2; ++round) {
      if (kernel(best).tiles) {
        choose(&ProductSchedule::gather, &ProductSchedule::row_tiles);
      } else {
        choose(&ProductSchedule::rows, &ProductSchedule::vectors);
      }
      choose(&ProductSchedule::row_tiles, &ProductSchedule::column_tiles);
    }
    if (!product_.extents.rows.constant()) {
      cost_of = &ProductFamily::cycles_with_few_rows;
      choose(&ProductSchedule::row_tiles, &ProductSchedule::column_tiles);
    }
    best.unroll = 2;
    best.prefetch_weights = 8 * product_.terms() * product_.columns > target_.chip.l2_bytes ? 1 : 0;
    return repaired(best);
  }

  Target target_;
  IntegerProduct product_;
  std::vector<const MicroKernel*> kernels_;  ///< Those that are exact here.
  std::vector<search::Knob> knobs_;
};

}  // namespace
}  // namespace integer

FamilyPointer make_integer_product(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<integer::ProductFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
