// The family for the weight gradients that the contraction and window families lack: those with
// open sizes, and depthwise ones of volumes. It has the contraction's knobs, and chooses Winograd's
// blocks as that family would at the typical sizes. Its direct algorithm is that of `by_taps.h`.
#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/cpu/contraction/first_guesses.h"
#include "compiler/cpu/contraction/weight_gradient/by_taps.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu {
namespace contraction {
namespace {

using search::Tiling;

graph::Subgraph at_typical_sizes(graph::Subgraph subgraph) {
  subgraph.open = {};
  return subgraph;
}

class WeightGradientFamily final : public CpuFamily {
 public:
  WeightGradientFamily(graph::Subgraph subgraph, Target target)
      : subgraph_(std::move(subgraph)),
        conv_(subgraph_),
        typical_(at_typical_sizes(subgraph_), std::move(target)),
        space_(typical_),
        has_winograd_(typical_.has_winograd() && winograd_applies(subgraph_)) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override { return space_.knobs(); }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::vector<Tiling> all;
    if (has_winograd_) {
      // The first guess that is not Winograd's shows where the direct algorithm ranks.
      for (const Tiling& guess : first_guesses(typical_, space_)) {
        const bool winograd = kScheduleFields.unpack(guess).winograd();
        all.push_back(winograd ? guess : kScheduleFields.pack(direct_guess()));
      }
    }
    all.push_back(kScheduleFields.pack(direct_guess()));
    return all;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    const ContractionSchedule given = kScheduleFields.unpack(tiling);
    if (given.winograd() && has_winograd_) return kScheduleFields.pack(space_.repaired(given));
    ContractionSchedule schedule{.swap = depthwise() ? 0 : given.swap,
                                 .rows = given.rows,
                                 .vectors = given.vectors,
                                 .row_block = given.row_block,
                                 .column_block = given.column_block,
                                 .depth_block = given.depth_block,
                                 .split = given.split,
                                 .unroll = depthwise() ? 1 : given.unroll};
    const auto [rows, columns] = extents(schedule.swap != 0);
    const auto limit = [&](ScheduleField field, std::int64_t extent) {
      limit_to_extent(schedule.*field, space_.knob(field).values, extent);
    };
    limit(&ContractionSchedule::rows, rows);
    limit(&ContractionSchedule::vectors, ir::ceil_div(columns, chip().lanes()));
    limit(&ContractionSchedule::row_block, rows);
    limit(&ContractionSchedule::column_block, columns);
    while (!tile_fits(chip(), schedule.rows, schedule.vectors)) --schedule.rows;
    return kScheduleFields.pack(schedule);
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    const ContractionSchedule schedule = kScheduleFields.unpack(tiling);
    return !schedule.winograd() || std::isfinite(typical_.cycles(schedule));
  }

  [[nodiscard]] TilingProperties properties(const Tiling& tiling) const override {
    const bool winograd = kScheduleFields.unpack(tiling).winograd();
    return {.accuracy = winograd ? AccuracyClass::Winograd : AccuracyClass::Direct};
  }

  [[nodiscard]] double least_work_share(std::span<const Tiling> /*starts*/) const override {
    return has_winograd_ ? kWinogradShare : 1;
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const ContractionSchedule schedule = kScheduleFields.unpack(tiling);
    if (!schedule.winograd()) return emit_by_taps(code, subgraph_, schedule);
    Winograd{subgraph_, schedule.algorithm, schedule.swap != 0, 1}.emit(
        code, schedule, typical_.target(), typical_.epilogue());
  }

 private:
  [[nodiscard]] const target::Chip& chip() const { return typical_.target().chip; }
  [[nodiscard]] bool depthwise() const {
    return conv_.group_inputs == 1 && conv_.group_outputs == 1;
  }

  /// The rows and the columns of one product.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> extents(bool swap) const {
    if (depthwise()) return {1, conv_.groups};
    if (swap) return {conv_.group_inputs, conv_.group_outputs};
    return {conv_.group_outputs, conv_.group_inputs};
  }

  [[nodiscard]] ContractionSchedule direct_guess() const {
    const std::int64_t lanes = chip().lanes();
    const bool swap = conv_.group_inputs < std::min(conv_.group_outputs, 2 * lanes);
    const auto [rows, columns] = extents(swap);
    ContractionSchedule guess{.swap = swap ? 1 : 0,
                              .vectors = std::min<std::int64_t>(ir::ceil_div(columns, lanes),
                                                                chip().vector_registers() / 8),
                              .row_block = 96,
                              .column_block = 64,
                              .depth_block = 128,
                              .unroll = 2};
    guess.rows = guess.vectors == chip().vector_registers() / 8 ? 6 : 8;
    const std::int64_t threads = typical_.target().threads;
    const std::int64_t tasks = (depthwise() ? 1 : conv_.groups) *
                               ir::ceil_div(rows, guess.row_block) *
                               ir::ceil_div(columns, guess.column_block);
    guess.split = tasks >= 4 * threads ? 1 : threads;
    for (const ScheduleField field : kScheduleFields.fields)
      guess.*field = nearest_value(space_.knob(field), guess.*field);
    return guess;
  }

  graph::Subgraph subgraph_;
  analysis::Convolution conv_;
  Algorithms typical_;
  ScheduleSpace space_;
  bool has_winograd_;
};

}  // namespace
}  // namespace contraction

FamilyPointer make_weight_gradient(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<contraction::WeightGradientFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
