// The family's space: its knobs, which tilings mean the same, and which to try first.
#include "compiler/cpu/contraction/contraction.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <stdexcept>

#include "compiler/cpu/contraction/convolution.h"
#include "compiler/cpu/contraction/costs.h"
#include "compiler/cpu/contraction/direct.h"
#include "compiler/cpu/contraction/micro_kernel.h"
#include "compiler/cpu/contraction/winograd.h"
#include "graph/analysis/cost.h"

namespace aoe::kernels {
namespace {

using search::Knob;
using search::Tiling;
using Field = std::int64_t Schedule::*;

constexpr double kImpossible = std::numeric_limits<double>::infinity();

Schedule to_schedule(const Tiling& tiling) {
  Schedule schedule;
  for (std::size_t i = 0; i < kScheduleFields.size(); ++i)
    schedule.*kScheduleFields.at(i) = tiling[i];
  return schedule;
}

Tiling to_tiling(const Schedule& schedule) {
  Tiling tiling;
  for (const Field field : kScheduleFields) tiling.push_back(schedule.*field);
  return tiling;
}

std::vector<std::int64_t> count_up(std::int64_t first, std::int64_t last) {
  std::vector<std::int64_t> values;
  for (std::int64_t value = first; value <= last; ++value) values.push_back(value);
  return values;
}

class ContractionGenerator final : public Generator {
 public:
  ContractionGenerator(graph::Subgraph subgraph, Target target)
      : subgraph_(std::move(subgraph)),
        target_(std::move(target)),
        epilogue_(subgraph_),
        op_(graph::heavy_node(subgraph_)->op) {
    for (const bool swap : {false, true}) {
      if (!target_.winograd || open_ || !winograd_applies(subgraph_)) continue;
      winograds_.emplace_back(subgraph_, Winograd2, swap && op_ == graph::Opcode::ConvWeightGrad);
      winograds_.emplace_back(subgraph_, Winograd4, swap && op_ == graph::Opcode::ConvWeightGrad);
    }
    knobs_ = make_knobs();
  }

  [[nodiscard]] std::vector<Knob> knobs() const override { return knobs_; }

  /// The best guess of each kind. The estimate is least sure between kinds, so the search is shown
  /// them all early.
  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::set<std::pair<double, Tiling>> guesses;
    for (const Schedule& kind : kinds()) {
      const Schedule best = best_guess(kind);
      guesses.emplace(cycles(best), to_tiling(best));
    }
    constexpr double kWorthTrying = 1.5;
    constexpr std::size_t kMostStarts = 6;
    std::vector<Tiling> starts;
    bool direct = false;
    for (const auto& [cost, tiling] : guesses) {
      const bool is_direct = !to_schedule(tiling).winograd();
      if ((cost <= kWorthTrying * guesses.begin()->first && starts.size() < kMostStarts) ||
          (is_direct && !direct)) {
        starts.push_back(tiling);
        direct = direct || is_direct;
      }
    }
    return starts;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    return to_tiling(repaired(to_schedule(tiling)));
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    return estimate(to_schedule(tiling)).has_value();
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const Schedule schedule = to_schedule(tiling);
    const Estimate guess = estimate(schedule).value_or(Estimate{});
    const double total = guess.multiply + guess.overhead + guess.move + guess.memory;
    return {
        std::log(cycles(guess)),
        std::log1p(guess.multiply),
        guess.overhead / total,
        guess.move / total,
        guess.memory / total,
        std::log1p(guess.l1_share),
        std::log1p(guess.l2_share),
        balance(guess.tasks, target_.threads),
        std::log(static_cast<double>(guess.tasks)),
        static_cast<double>(schedule.rows * schedule.vectors) / target_.chip.vector_registers()};
  }

  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return cycles(to_schedule(tiling));
  }

  [[nodiscard]] bool alike(std::size_t index, const Tiling& one,
                           const Tiling& other) const override {
    const Schedule a = to_schedule(one);
    const Schedule b = to_schedule(other);
    if (a.algorithm != b.algorithm || a.swap != b.swap) return false;
    // The estimate does not see this knob, which can double the time of other blocks than its own.
    return kScheduleFields.at(index) != &Schedule::prefetch_block ||
           (a.row_block == b.row_block && a.column_block == b.column_block &&
            a.depth_block == b.depth_block);
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const Schedule schedule = to_schedule(tiling);
    if (schedule.winograd()) {
      winograd(schedule).emit(code, schedule, target_, epilogue_);
    } else {
      emit_direct(code, direct(schedule), schedule);
    }
  }

 private:
  [[nodiscard]] std::int64_t relayouts() const { return op_ == graph::Opcode::Matmul ? 1 : 4; }

  [[nodiscard]] DirectProblem direct(const Schedule& schedule) const {
    const Arrangement arrangement{
        schedule.swap != 0, schedule.relayout,
        schedule.split > 1, schedule.algorithm == Dot,
        schedule.padding,   schedule.algorithm == Direct && schedule.pack_a == Unpacked && narrow_,
        schedule.pairs != 0};
    const Pairing* pairing = arrangement.pairs && pairing_ ? &*pairing_ : nullptr;
    const graph::Subgraph& seen = pairing != nullptr ? pairing->subgraph() : subgraph_;
    const std::scoped_lock lock{mutex_};
    auto found = formulations_.find(arrangement);
    if (found == formulations_.end()) {
      found = formulations_.emplace(arrangement, formulate(seen, epilogue_, arrangement)).first;
    }
    return {seen, epilogue_, found->second, target_, pairing};
  }

  [[nodiscard]] const Winograd& winograd(const Schedule& schedule) const {
    return winograds_[static_cast<std::size_t>(schedule.swap * 2 + schedule.algorithm - Winograd2)];
  }

  [[nodiscard]] const Knob& knob(Field field) const {
    return knobs_[static_cast<std::size_t>(std::ranges::find(kScheduleFields, field) -
                                           kScheduleFields.begin())];
  }

  [[nodiscard]] std::vector<Knob> make_knobs() const {
    std::int64_t across = 1;
    std::int64_t deep = 1;
    for (const Contraction& part : direct({}).formulation.contractions) {
      across = std::max(
          {across, product_of(extents_of(part.rows)), product_of(extents_of(part.columns))});
      deep = std::max(deep, product_of(extents_of(part.depth)));
    }
    constexpr std::int64_t kLongestBlock = 4096;
    const bool many_registers = target_.chip.vector_registers() > 16;
    const std::int64_t most_split =
        epilogue_.empty() && !has_open_result(subgraph_) ? 4 * target_.threads : 1;
    const std::vector<std::string> packings{"no", "block", "whole"};
    Padding last_padding = CopiedPadding;
    if (op_ != graph::Opcode::Matmul) {
      last_padding = Convolution{subgraph_, true}.trimmed() ? TrimmedPadding : VirtualPadding;
    }
    return {{"algorithm",
             count_up(0, winograds_.empty() ? Dot : Winograd4),
             {"direct", "dot", "winograd2", "winograd4"}},
            {"swap", {0, 1}, {"no", "yes"}},
            {"relayout", count_up(0, relayouts() - 1), {"none", "first", "second", "both"}},
            {"padding", count_up(0, last_padding), {"copied", "virtual", "trimmed"}},
            {"rows", count_up(1, many_registers ? 16 : 12)},
            {"vectors", count_up(1, many_registers ? 8 : 6)},
            {"row_block", ladder(4, std::min(across, kLongestBlock))},
            {"column_block", ladder(4, std::min(across, kLongestBlock))},
            {"depth_block", ladder(16, std::min(deep, kLongestBlock))},
            {"split", ladder(1, most_split)},
            {"hold", {0, 1}, {"columns", "rows"}},
            {"pack_a", {Unpacked, PerBlock, Whole}, packings},
            {"pack_b", {Unpacked, PerBlock, Whole}, packings},
            {"unroll", {1, 2, 4}},
            {"prefetch_result", {0, 1}, {"no", "yes"}},
            {"prefetch_tile", {0, 1}, {"no", "yes"}},
            {"prefetch_block", {0, 1}, {"no", "yes"}},
            {"pairs", count_up(0, pairing_ ? 1 : 0), {"no", "yes"}}};
  }

  /// The smallest of a knob's values that covers `extent`, unless the schedule's is smaller.
  void limit(Schedule& schedule, Field field, std::int64_t extent) const {
    const std::vector<std::int64_t>& values = knob(field).values;
    const auto enough = std::ranges::lower_bound(values, extent);
    if (enough != values.end()) schedule.*field = std::min(schedule.*field, *enough);
  }

  [[nodiscard]] bool pads_as_told(const Schedule& schedule) const {
    return schedule.padding != VirtualPadding || !direct(schedule).formulation.bounds.empty();
  }

  [[nodiscard]] Schedule repaired(Schedule schedule) const {
    if (schedule.winograd() && winograds_.empty()) schedule.algorithm = Direct;
    if (schedule.winograd() || !pairing_) schedule.pairs = 0;
    if (schedule.winograd() || !pads_as_told(schedule)) schedule.padding = CopiedPadding;
    if (schedule.algorithm == Dot) {
      schedule.pack_a = schedule.pack_b = Unpacked;
      schedule.unroll = 1;
    }
    // Before the rest, as reading A in place may change the index maps.
    if (!schedule.winograd() &&
        std::ranges::any_of(direct(schedule).formulation.contractions,
                            [](const auto& part) { return part.rows.size() > 1; })) {
      schedule.pack_a = Unpacked;
    }
    // A bucket's operands are never staged, so 16 bits are widened as they are packed.
    if (open_ && narrow_ && schedule.pairs == 0 && schedule.algorithm == Direct) {
      schedule.pack_a = std::max<std::int64_t>(schedule.pack_a, PerBlock);
    }
    if (open_strides_) schedule.prefetch_tile = schedule.prefetch_block = 0;
    const std::int64_t width = schedule.algorithm == Dot ? 1 : target_.chip.lanes();
    std::array<std::int64_t, 3> extents{1, 1, 1};
    if (schedule.winograd()) {
      schedule.relayout = 0;
      if (op_ != graph::Opcode::ConvWeightGrad) {
        schedule.swap = 0;
        schedule.split = 1;
      }
      schedule.pack_a = std::max<std::int64_t>(schedule.pack_a, PerBlock);
      schedule.pack_b = std::max<std::int64_t>(schedule.pack_b, PerBlock);
      schedule.prefetch_result = 0;
      if (schedule.pack_a != Whole && schedule.pack_b != Whole) schedule.prefetch_tile = 0;
      extents = winograd(schedule).extents();
    } else {
      for (const Contraction& part : direct(schedule).formulation.contractions) {
        graph::Dims columns = extents_of(part.columns);
        columns.back() = ir::round_up(columns.back(), width);
        extents = {std::max(extents[0], product_of(extents_of(part.rows))),
                   std::max(extents[1], product_of(columns)),
                   std::max(extents[2], product_of(extents_of(part.depth)))};
        if (schedule.algorithm == Direct && part.columns.back().strides[SlotB] > 2) {
          schedule.pack_b = std::max<std::int64_t>(schedule.pack_b, PerBlock);
        }
      }
    }
    for (const auto& [slot, packing] :
         {std::pair{SlotA, &schedule.pack_a}, {SlotB, &schedule.pack_b}}) {
      // Packed once, a constant is as small as it was. Winograd's transform makes it larger.
      if (!schedule.winograd() && *packing == PerBlock && direct(schedule).constant(slot))
        *packing = Whole;
    }
    limit(schedule, &Schedule::rows, extents[0]);
    limit(schedule, &Schedule::vectors, ir::ceil_div(extents[1], width));
    while (!tile_fits(target_.chip, schedule.rows, schedule.vectors)) --schedule.rows;
    limit(schedule, &Schedule::row_block, extents[0]);
    limit(schedule, &Schedule::column_block, extents[1]);
    limit(schedule, &Schedule::depth_block, extents[2]);
    // A block is never smaller than a tile.
    const auto at_least = [&](Field field, std::int64_t size) {
      const std::vector<std::int64_t>& values = knob(field).values;
      const auto above = std::ranges::upper_bound(values, size);
      if (above != values.begin()) schedule.*field = std::max(schedule.*field, *std::prev(above));
    };
    at_least(&Schedule::row_block, schedule.rows);
    at_least(&Schedule::column_block, schedule.vectors * width);
    return schedule;
  }

  [[nodiscard]] std::optional<Estimate> estimate(const Schedule& schedule) const {
    std::optional<Estimate> guess = schedule.winograd()
                                        ? winograd(schedule).estimate(schedule, target_)
                                        : estimate_direct(direct(schedule), schedule);
    // Packing a large image's windows whole would take many times the image's own memory.
    constexpr std::int64_t kFreeFloats = std::int64_t{4} << 20U;
    const bool greedy = schedule.pack_a == Whole || schedule.pack_b == Whole || schedule.split > 1;
    if (guess && greedy && guess->scratch_floats > kFreeFloats * target_.threads + buffer_bytes_) {
      return std::nullopt;
    }
    return guess;
  }

  /// On the wall clock.
  [[nodiscard]] double cycles(const Estimate& guess) const {
    constexpr double kForkCycles = 4000;
    constexpr double kBarrierCycles = 1000;
    constexpr double kTaskCycles = 150;
    // Memory traffic overlaps the arithmetic only in part.
    const double work = guess.multiply + guess.overhead + guess.move + 0.6 * guess.memory +
                        kTaskCycles * static_cast<double>(guess.tasks);
    const double busy = target_.threads * balance(guess.tasks, target_.threads);
    // With only a task or two each, a thread that is delayed cannot be helped out.
    const double slack =
        1 + costs_of(target_.chip).straggling * target_.threads / static_cast<double>(guess.tasks);
    return std::max(work, guess.memory) / busy * slack + (guess.tasks > 1 ? kForkCycles : 0) +
           kBarrierCycles * static_cast<double>(guess.stages);
  }

  [[nodiscard]] double cycles(const Schedule& schedule) const {
    const std::optional<Estimate> guess = estimate(schedule);
    return guess ? cycles(*guess) : kImpossible;
  }

  void add_direct_kinds(const Schedule& base, std::vector<Schedule>& all) const {
    Schedule kind = base;
    kind.depth_block = 1024;
    all.emplace_back(kind).algorithm = Dot;
    all.emplace_back(base).depth_block = 64;
    kind.depth_block = 512;
    kind.pack_b = PerBlock;
    for (const std::int64_t padding : knob(&Schedule::padding).values) {
      kind.padding = padding;
      if (!pads_as_told(kind)) continue;
      all.push_back(kind);
      all.emplace_back(kind).hold_rows = 1;
    }
  }

  /// The choices that small steps do not undo: algorithm, orientation, loop order, and what is
  /// packed or transformed where.
  [[nodiscard]] std::vector<Schedule> kinds() const {
    std::vector<Schedule> all;
    for (const std::int64_t swap : {0, 1}) {
      for (const std::int64_t pairs : knob(&Schedule::pairs).values)
        add_direct_kinds({.swap = swap, .pairs = pairs}, all);
      if (winograds_.empty() || (swap != 0 && op_ != graph::Opcode::ConvWeightGrad)) continue;
      for (const std::int64_t algorithm : {Winograd4, Winograd2}) {
        Schedule kind{.algorithm = algorithm,
                      .swap = swap,
                      .depth_block = 48,
                      .pack_a = PerBlock,
                      .pack_b = PerBlock};
        all.push_back(kind);
        all.emplace_back(kind).pack_a = Whole;
        kind.pack_b = Whole;
        all.push_back(kind);
        kind.hold_rows = 1;
        kind.depth_block = knob(&Schedule::depth_block).values.back();
        all.push_back(kind);
      }
    }
    return all;
  }

  [[nodiscard]] Schedule best_guess(Schedule kind) const {
    kind.rows = 6;
    kind.vectors = target_.chip.vector_registers() > 16 ? 4 : 2;
    kind.row_block = kind.winograd() ? 32 : 256;
    kind.column_block = 64;
    // A pass of about 48 multiply-adds hides the loop's own instructions.
    kind.unroll = medium_ ? 64 / target_.chip.vector_registers() : 1;
    kind.prefetch_result = large_ ? 1 : 0;
    for (const Field field : kScheduleFields) kind.*field = nearest_value(knob(field), kind.*field);

    const bool in_place = kind.algorithm == Direct && kind.pack_b == Unpacked;
    std::vector<Schedule> found;
    for (kind.relayout = 0; kind.relayout < (kind.winograd() ? 1 : relayouts()); ++kind.relayout) {
      found.push_back(descend(repaired(kind), kind.algorithm == Direct && !in_place));
    }
    Schedule best = std::ranges::min(found, {}, [&](const Schedule& one) { return cycles(one); });
    const bool unpacked =
        best.algorithm == Direct && best.pack_a == Unpacked && best.pack_b == Unpacked;
    best.prefetch_tile = large_ ? 1 : 0;
    // Short blocks that are read in place leave the hardware no time to find a pattern.
    const bool asks =
        best.winograd() || best.pack_a == PerBlock || (unpacked && !rows_are_runs(best));
    best.prefetch_block = large_ && asks ? 1 : 0;
    return repaired(best);
  }

  /// Whether A is contiguous along the depth, so that fetching its next tile is enough.
  [[nodiscard]] bool rows_are_runs(const Schedule& schedule) const {
    const std::vector<Axis>& depth = direct(schedule).formulation.contractions[0].depth;
    return depth.size() == 1 && depth[0].strides[SlotA] == 1 &&
           depth[0].extent <= schedule.depth_block;
  }

  /// Improves the estimate one knob at a time, and the two sides of the register tile together.
  [[nodiscard]] Schedule descend(Schedule best, bool repack) const {
    double least = cycles(best);
    if (least == kImpossible) return best;
    const auto consider = [&](Schedule candidate) {
      candidate = repaired(candidate);
      if (const double cost = cycles(candidate); cost < 0.999 * least) {
        least = cost;
        best = candidate;
      }
    };
    const auto vary = [&](Field field, Schedule candidate) {
      for (const std::int64_t value : knob(field).values) {
        candidate.*field = value;
        consider(candidate);
      }
    };
    constexpr int kRounds = 3;
    for (int round = 0; round < kRounds; ++round) {
      const double before = least;
      for (const Field field :
           {&Schedule::pack_b, &Schedule::row_block, &Schedule::column_block,
            &Schedule::depth_block, &Schedule::pack_a, &Schedule::split, &Schedule::rows}) {
        if (repack || (field != &Schedule::pack_a && field != &Schedule::pack_b)) vary(field, best);
      }
      Schedule tallest = best;
      tallest.rows = knob(&Schedule::rows).values.back();
      vary(&Schedule::vectors, tallest);
      if (least == before) break;
    }
    return best;
  }

  graph::Subgraph subgraph_;
  Target target_;
  Epilogue epilogue_;
  graph::Opcode op_;
  std::optional<Pairing> pairing_ = Pairing::of(subgraph_, target_);
  bool narrow_ = std::ranges::any_of(graph::heavy_node(subgraph_)->inputs, [&](graph::ValueId id) {
    return subgraph_.type(id).dtype != graph::DType::Float32;
  });
  bool open_ = !subgraph_.open.empty();
  /// What to fetch ahead is worked out from constant strides.
  bool open_strides_ = std::ranges::any_of(subgraph_.open.slots, [&](const auto& entry) {
    return std::ranges::count(graph::heavy_node(subgraph_)->inputs, entry.first.first) > 0;
  });
  std::int64_t buffer_bytes_ = graph::buffer_bytes(subgraph_);
  /// Whether unrolling and prefetching are likely to repay their code.
  bool large_ = graph::flops(subgraph_) > 3e7;
  bool medium_ = graph::flops(subgraph_) > 2e6;
  mutable std::mutex mutex_;
  mutable std::map<Arrangement, Formulation> formulations_;
  std::vector<Winograd> winograds_;
  std::vector<Knob> knobs_;
};

}  // namespace

std::unique_ptr<Generator> make_contraction(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<ContractionGenerator>(subgraph, target);
}

}  // namespace aoe::kernels
