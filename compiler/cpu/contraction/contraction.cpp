// The contraction family's space: its knobs, which tilings are equivalent, and which to try first.
//
//   schedule.h   the knobs as a struct
//   lowering.h   the operator as matrix products, with a stride for each loop and tensor
//   staging.h    the copies that pad an operand or change a layout
//   direct/      blocked loops and packing around the register tile
//   winograd/    Winograd's algorithm for 3×3 convolutions
//   amx/         bfloat16 on AMX's tile registers
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <stdexcept>

#include "compiler/cpu/contraction/amx/amx.h"
#include "compiler/cpu/contraction/convolution_parts.h"
#include "compiler/cpu/contraction/direct/direct.h"
#include "compiler/cpu/contraction/staging.h"
#include "compiler/cpu/contraction/winograd/winograd.h"
#include "compiler/cpu/family.h"
#include "compiler/cpu/micro_kernel/amx_tile.h"
#include "compiler/cpu/micro_kernel/costs.h"
#include "compiler/cpu/micro_kernel/register_tile.h"
#include "graph/analysis/cost.h"

namespace aoe::compiler::cpu {
namespace contraction {
namespace {

using search::Knob;
using search::Tiling;
using Field = std::int64_t ContractionSchedule::*;

constexpr double kImpossible = std::numeric_limits<double>::infinity();

class ContractionFamily final : public CpuFamily {
 public:
  ContractionFamily(graph::Subgraph subgraph, Target target)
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

  /// The best guess from each of `basic_schedules`. The estimate is least reliable when it compares
  /// those, so the search measures several of them early.
  [[nodiscard]] std::vector<Tiling> starts() const override {
    std::set<std::pair<double, Tiling>> guesses;
    for (const ContractionSchedule& kind : basic_schedules()) {
      const ContractionSchedule best = best_guess(kind);
      guesses.emplace(cycles(best), kScheduleFields.pack(best));
    }
    constexpr double kWorthTrying = 1.5;
    constexpr std::size_t kMaxStarts = 6;
    std::vector<Tiling> starts;
    bool direct = false;
    for (const auto& [cost, tiling] : guesses) {
      const bool is_direct = kScheduleFields.unpack(tiling).algorithm <= Dot;
      if ((cost <= kWorthTrying * guesses.begin()->first && starts.size() < kMaxStarts) ||
          (is_direct && !direct)) {
        starts.push_back(tiling);
        direct = direct || is_direct;
      }
    }
    return starts;
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    return kScheduleFields.pack(repaired(kScheduleFields.unpack(tiling)));
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    return estimate(kScheduleFields.unpack(tiling)).has_value();
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const ContractionSchedule schedule = kScheduleFields.unpack(tiling);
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
        load_balance(guess.tasks, target_.threads),
        std::log(static_cast<double>(guess.tasks)),
        static_cast<double>(schedule.rows * schedule.vectors) / target_.chip.vector_registers()};
  }

  [[nodiscard]] TilingProperties properties(const Tiling& tiling) const override {
    const ContractionSchedule schedule = kScheduleFields.unpack(tiling);
    if (schedule.winograd()) return {.accuracy = AccuracyClass::Winograd};
    if (schedule.algorithm == Amx) return {.extensions = amx_->needs};
    return {.extensions = direct(schedule).micro_kernel().needs};
  }

  /// Winograd counts only if it is among the starts, which means that it is estimated to compete.
  [[nodiscard]] double least_work_share(std::span<const Tiling> starts) const override {
    if (amx_ != nullptr) return 1 / amx_->rate;
    // F(4×4, 3×3) does 36 multiplications where the direct algorithm does 144.
    constexpr double kWinogradShare = 0.25;
    const auto is_winograd = [](const Tiling& tiling) {
      return kScheduleFields.unpack(tiling).winograd();
    };
    if (std::ranges::any_of(starts, is_winograd)) return kWinogradShare;
    return lane_packing_ ? 1 / lane_packing_->micro_kernel().rate : 1;
  }

  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return cycles(kScheduleFields.unpack(tiling));
  }

  [[nodiscard]] bool knob_transfers(std::size_t index, const Tiling& from,
                                    const Tiling& to) const override {
    const ContractionSchedule a = kScheduleFields.unpack(from);
    const ContractionSchedule b = kScheduleFields.unpack(to);
    if (a.algorithm != b.algorithm || a.swap != b.swap) return false;
    // The estimate ignores `prefetch_block`, which can double the time if the blocks are different.
    return index != kScheduleFields.index_of(&ContractionSchedule::prefetch_block) ||
           (a.row_block == b.row_block && a.column_block == b.column_block &&
            a.depth_block == b.depth_block);
  }

  void emit(ir::Builder& code, const Tiling& tiling) const override {
    const ContractionSchedule schedule = kScheduleFields.unpack(tiling);
    if (schedule.winograd()) {
      winograd(schedule).emit(code, schedule, target_, epilogue_);
    } else if (schedule.algorithm == Amx) {
      emit_amx(code, amx(schedule), schedule);
    } else {
      emit_direct(code, direct(schedule), schedule);
    }
  }

 private:
  [[nodiscard]] std::int64_t relayouts() const { return op_ == graph::Opcode::Matmul ? 1 : 4; }

  [[nodiscard]] DirectContraction direct(const ContractionSchedule& schedule) const {
    const LayoutChoices choices{
        schedule.swap != 0, schedule.relayout,
        schedule.split > 1, schedule.algorithm == Dot,
        schedule.padding,   schedule.algorithm == Direct && schedule.pack_a == Unpacked && narrow_,
        schedule.pairs != 0};
    const LanePacking* lane_packing = choices.pairs && lane_packing_ ? &*lane_packing_ : nullptr;
    const graph::Subgraph& seen = lane_packing != nullptr ? lane_packing->subgraph() : subgraph_;
    return {seen, epilogue_, lowering(seen, choices), target_, lane_packing};
  }

  [[nodiscard]] AmxContraction amx(const ContractionSchedule& schedule) const {
    const LayoutChoices choices{.swap = schedule.swap != 0,
                                .relayout = schedule.relayout,
                                .split = schedule.split > 1,
                                .narrow_copies = true};
    return {subgraph_, epilogue_, lowering(subgraph_, choices), target_, *amx_};
  }

  [[nodiscard]] const Lowering& lowering(const graph::Subgraph& seen,
                                         const LayoutChoices& choices) const {
    const std::scoped_lock lock{mutex_};
    auto found = lowerings_.find(choices);
    if (found == lowerings_.end()) {
      found = lowerings_.emplace(choices, lower(seen, epilogue_, choices)).first;
    }
    return found->second;
  }

  [[nodiscard]] const Winograd& winograd(const ContractionSchedule& schedule) const {
    return winograds_[static_cast<std::size_t>(schedule.swap * 2 + schedule.algorithm - Winograd2)];
  }

  [[nodiscard]] const Knob& knob(Field field) const {
    return knobs_[kScheduleFields.index_of(field)];
  }

  [[nodiscard]] std::vector<Knob> make_knobs() const {
    std::int64_t across = 1;
    std::int64_t deep = 1;
    for (const Contraction& part : direct({}).lowering.contractions) {
      across = std::max(
          {across, product_of(extents_of(part.rows)), product_of(extents_of(part.columns))});
      deep = std::max(deep, product_of(extents_of(part.depth)));
    }
    constexpr std::int64_t kLongestBlock = 4096;
    const bool many_registers = target_.chip.vector_registers() > 16;
    const std::int64_t max_split =
        epilogue_.empty() && !has_open_result(subgraph_) ? 4 * target_.threads : 1;
    const std::vector<std::string> packings{"no", "block", "whole"};
    Padding last_padding = CopiedPadding;
    if (op_ != graph::Opcode::Matmul) {
      last_padding = ConvolutionParts{subgraph_, true}.trimmed() ? TrimmedPadding : VirtualPadding;
    }
    std::vector<std::int64_t> algorithms =
        consecutive_values(0, winograds_.empty() ? Dot : Winograd4);
    if (amx_ != nullptr) algorithms.push_back(Amx);
    return {
        {"algorithm", algorithms, {"direct", "dot", "winograd2", "winograd4", "amx"}},
        {"swap", {0, 1}, {"no", "yes"}},
        {"relayout", consecutive_values(0, relayouts() - 1), {"none", "first", "second", "both"}},
        {"padding", consecutive_values(0, last_padding), {"copied", "virtual", "trimmed"}},
        {"rows", consecutive_values(1, many_registers ? 16 : 12)},
        {"vectors", consecutive_values(1, many_registers ? 8 : 6)},
        {"row_block", geometric_values(4, std::min(across, kLongestBlock))},
        {"column_block", geometric_values(4, std::min(across, kLongestBlock))},
        {"depth_block", geometric_values(16, std::min(deep, kLongestBlock))},
        {"split", geometric_values(1, max_split)},
        {"hold", {0, 1}, {"columns", "rows"}},
        {"pack_a", {Unpacked, PerBlock, Whole}, packings},
        {"pack_b", {Unpacked, PerBlock, Whole}, packings},
        {"unroll", {1, 2, 4}},
        {"prefetch_result", {0, 1}, {"no", "yes"}},
        {"prefetch_tile", {0, 1}, {"no", "yes"}},
        {"prefetch_block", {0, 1}, {"no", "yes"}},
        {"pairs", consecutive_values(0, lane_packing_ ? 1 : 0), {"no", "yes"}}};
  }

  void limit(ContractionSchedule& schedule, Field field, std::int64_t extent) const {
    limit_to_extent(schedule.*field, knob(field).values, extent);
  }

  [[nodiscard]] bool padding_applies(const ContractionSchedule& schedule) const {
    return schedule.padding != VirtualPadding || !direct(schedule).lowering.bounds.empty();
  }

  [[nodiscard]] ContractionSchedule repaired_for_amx(const ContractionSchedule& given) const {
    ContractionSchedule schedule{.algorithm = Amx,
                                 .swap = given.swap,
                                 .relayout = given.relayout,
                                 .split = given.split,
                                 .hold_rows = given.hold_rows};
    const Lowering& lowered = amx(schedule).lowering;
    const auto packing = [&](TensorSlot slot) -> std::int64_t {
      if (slot == SlotA && given.pack_a == Unpacked && amx_reads_in_place(lowered)) return Unpacked;
      const bool once = given.packing(slot) == Whole || Staging{subgraph_, lowered}.constant(slot);
      return once ? Whole : PerBlock;
    };
    schedule.pack_a = packing(SlotA);
    schedule.pack_b = packing(SlotB);
    // A block is never smaller than a tile of 32×32 results, or than one instruction's 32 terms.
    for (const Field field : {&ContractionSchedule::row_block, &ContractionSchedule::column_block,
                              &ContractionSchedule::depth_block}) {
      schedule.*field = std::max(given.*field, nearest_value(knob(field), 2 * kAmxSide));
    }
    return schedule;
  }

  [[nodiscard]] ContractionSchedule repaired(ContractionSchedule schedule) const {
    if (schedule.algorithm == Amx && amx_ != nullptr) return repaired_for_amx(schedule);
    if (schedule.algorithm == Amx || (schedule.winograd() && winograds_.empty()))
      schedule.algorithm = Direct;
    if (schedule.winograd() || !lane_packing_) schedule.pairs = 0;
    if (schedule.winograd() || !padding_applies(schedule)) schedule.padding = CopiedPadding;
    if (schedule.algorithm == Dot) {
      schedule.pack_a = schedule.pack_b = Unpacked;
      schedule.unroll = 1;
    }
    // This comes first, because reading A unpacked may change the lowering.
    if (!schedule.winograd() &&
        std::ranges::any_of(direct(schedule).lowering.contractions,
                            [](const auto& part) { return part.rows.size() > 1; })) {
      schedule.pack_a = Unpacked;
    }
    // A bucket's operands are never copied whole, so packing is the only place to widen 16-bit
    // floats.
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
      for (const Contraction& part : direct(schedule).lowering.contractions) {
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
      // Pack a constant once, since that takes no more memory. Winograd's transform would enlarge
      // it.
      if (!schedule.winograd() && *packing == PerBlock && direct(schedule).constant(slot))
        *packing = Whole;
    }
    limit(schedule, &ContractionSchedule::rows, extents[0]);
    limit(schedule, &ContractionSchedule::vectors, ir::ceil_div(extents[1], width));
    while (!tile_fits(target_.chip, schedule.rows, schedule.vectors)) --schedule.rows;
    limit(schedule, &ContractionSchedule::row_block, extents[0]);
    limit(schedule, &ContractionSchedule::column_block, extents[1]);
    limit(schedule, &ContractionSchedule::depth_block, extents[2]);
    // A block is never smaller than a tile.
    const auto at_least = [&](Field field, std::int64_t size) {
      const std::vector<std::int64_t>& values = knob(field).values;
      const auto above = std::ranges::upper_bound(values, size);
      if (above != values.begin()) schedule.*field = std::max(schedule.*field, *std::prev(above));
    };
    at_least(&ContractionSchedule::row_block, schedule.rows);
    at_least(&ContractionSchedule::column_block, schedule.vectors * width);
    return schedule;
  }

  [[nodiscard]] std::optional<Estimate> estimate(const ContractionSchedule& schedule) const {
    std::optional<Estimate> guess;
    if (schedule.winograd()) {
      guess = winograd(schedule).estimate(schedule, target_);
    } else if (schedule.algorithm == Amx) {
      guess = estimate_amx(amx(schedule), schedule);
    } else {
      guess = estimate_direct(direct(schedule), schedule);
    }
    // Limit the scratch: packing all the windows of a large image takes many times the image's
    // memory.
    constexpr std::int64_t kFreeFloats = std::int64_t{4} << 20U;
    const bool uses_much_scratch =
        schedule.pack_a == Whole || schedule.pack_b == Whole || schedule.split > 1;
    if (guess && uses_much_scratch &&
        guess->scratch_floats > kFreeFloats * target_.threads + buffer_bytes_) {
      return std::nullopt;
    }
    return guess;
  }

  /// The estimated wall-clock time, in cycles.
  [[nodiscard]] double cycles(const Estimate& guess) const {
    constexpr double kForkCycles = 4000;
    constexpr double kBarrierCycles = 1000;
    constexpr double kTaskCycles = 150;
    // Memory traffic overlaps the arithmetic only in part.
    const double work = guess.multiply + guess.overhead + guess.move + 0.6 * guess.memory +
                        kTaskCycles * static_cast<double>(guess.tasks);
    const double busy = target_.threads * load_balance(guess.tasks, target_.threads);
    // With few tasks for each thread, the others cannot make up for a thread that is delayed.
    const double slack =
        1 + costs_of(target_.chip).straggling * target_.threads / static_cast<double>(guess.tasks);
    return std::max(work, guess.memory) / busy * slack + (guess.tasks > 1 ? kForkCycles : 0) +
           kBarrierCycles * static_cast<double>(guess.stages);
  }

  [[nodiscard]] double cycles(const ContractionSchedule& schedule) const {
    const std::optional<Estimate> guess = estimate(schedule);
    return guess ? cycles(*guess) : kImpossible;
  }

  void add_direct_schedules(const ContractionSchedule& base,
                            std::vector<ContractionSchedule>& all) const {
    ContractionSchedule kind = base;
    kind.depth_block = 1024;
    all.emplace_back(kind).algorithm = Dot;
    all.emplace_back(base).depth_block = 64;
    kind.depth_block = 512;
    kind.pack_b = PerBlock;
    for (const std::int64_t padding : knob(&ContractionSchedule::padding).values) {
      kind.padding = padding;
      if (!padding_applies(kind)) continue;
      all.push_back(kind);
      all.emplace_back(kind).hold_rows = 1;
    }
  }

  /// One schedule for each combination that `coordinate_descent` cannot reach from another: the
  /// algorithm, the orientation, the loop order, and what is packed or transformed.
  [[nodiscard]] std::vector<ContractionSchedule> basic_schedules() const {
    std::vector<ContractionSchedule> all;
    for (const std::int64_t swap : {0, 1}) {
      for (const std::int64_t pairs : knob(&ContractionSchedule::pairs).values)
        add_direct_schedules({.swap = swap, .pairs = pairs}, all);
      for (const std::int64_t hold_rows : {0, 1}) {
        if (amx_ == nullptr) continue;
        all.push_back({.algorithm = Amx, .swap = swap, .depth_block = 512, .hold_rows = hold_rows});
      }
      if (winograds_.empty() || (swap != 0 && op_ != graph::Opcode::ConvWeightGrad)) continue;
      for (const std::int64_t algorithm : {Winograd4, Winograd2}) {
        ContractionSchedule kind{.algorithm = algorithm,
                                 .swap = swap,
                                 .depth_block = 48,
                                 .pack_a = PerBlock,
                                 .pack_b = PerBlock};
        all.push_back(kind);
        all.emplace_back(kind).pack_a = Whole;
        kind.pack_b = Whole;
        all.push_back(kind);
        kind.hold_rows = 1;
        kind.depth_block = knob(&ContractionSchedule::depth_block).values.back();
        all.push_back(kind);
      }
    }
    return all;
  }

  [[nodiscard]] ContractionSchedule best_guess(ContractionSchedule kind) const {
    kind.rows = 6;
    kind.vectors = target_.chip.vector_registers() > 16 ? 4 : 2;
    kind.row_block = kind.winograd() ? 32 : 256;
    kind.column_block = kind.algorithm == Amx ? 256 : 64;
    // Unrolling to about 48 multiply-adds hides the loop's overhead.
    kind.unroll = medium_ ? 64 / target_.chip.vector_registers() : 1;
    kind.prefetch_result = large_ ? 1 : 0;
    for (const Field field : kScheduleFields.fields)
      kind.*field = nearest_value(knob(field), kind.*field);

    const bool repack =
        kind.algorithm == Amx || (kind.algorithm == Direct && kind.pack_b != Unpacked);
    std::vector<ContractionSchedule> found;
    for (kind.relayout = 0; kind.relayout < (kind.winograd() ? 1 : relayouts()); ++kind.relayout) {
      found.push_back(coordinate_descent(repaired(kind), repack));
    }
    ContractionSchedule best =
        std::ranges::min(found, {}, [&](const ContractionSchedule& one) { return cycles(one); });
    const bool unpacked =
        best.algorithm == Direct && best.pack_a == Unpacked && best.pack_b == Unpacked;
    best.prefetch_tile = large_ ? 1 : 0;
    // The hardware prefetcher has no time to find a pattern in short blocks that are read unpacked.
    const bool needs_prefetch =
        best.winograd() || best.pack_a == PerBlock || (unpacked && !rows_are_contiguous(best));
    best.prefetch_block = large_ && needs_prefetch ? 1 : 0;
    return repaired(best);
  }

  /// Whether A is contiguous along the depth, in which case prefetching its next tile is enough.
  [[nodiscard]] bool rows_are_contiguous(const ContractionSchedule& schedule) const {
    const std::vector<StridedAxis>& depth = direct(schedule).lowering.contractions[0].depth;
    return depth.size() == 1 && depth[0].strides[SlotA] == 1 &&
           depth[0].extent <= schedule.depth_block;
  }

  /// Lowers the estimate by varying one knob at a time. The register tile's width and height are
  /// varied together.
  [[nodiscard]] ContractionSchedule coordinate_descent(ContractionSchedule best,
                                                       bool repack) const {
    double least = cycles(best);
    if (least == kImpossible) return best;
    const auto consider = [&](ContractionSchedule candidate) {
      candidate = repaired(candidate);
      if (const double cost = cycles(candidate); cost < 0.999 * least) {
        least = cost;
        best = candidate;
      }
    };
    const auto vary = [&](Field field, ContractionSchedule candidate) {
      for (const std::int64_t value : knob(field).values) {
        candidate.*field = value;
        consider(candidate);
      }
    };
    constexpr int kRounds = 3;
    for (int round = 0; round < kRounds; ++round) {
      const double before = least;
      for (const Field field : {&ContractionSchedule::pack_b, &ContractionSchedule::row_block,
                                &ContractionSchedule::column_block,
                                &ContractionSchedule::depth_block, &ContractionSchedule::pack_a,
                                &ContractionSchedule::split, &ContractionSchedule::rows}) {
        if (repack ||
            (field != &ContractionSchedule::pack_a && field != &ContractionSchedule::pack_b))
          vary(field, best);
      }
      ContractionSchedule tallest = best;
      tallest.rows = knob(&ContractionSchedule::rows).values.back();
      vary(&ContractionSchedule::vectors, tallest);
      if (least == before) break;
    }
    return best;
  }

  graph::Subgraph subgraph_;
  Target target_;
  Epilogue epilogue_;
  graph::Opcode op_;
  std::optional<LanePacking> lane_packing_ = LanePacking::of(subgraph_, target_.chip);
  const MicroKernel* amx_ = amx_micro_kernel(subgraph_, target_.chip);
  bool narrow_ = std::ranges::any_of(graph::heavy_node(subgraph_)->inputs, [&](graph::ValueId id) {
    return subgraph_.type(id).dtype != graph::DType::Float32;
  });
  bool open_ = !subgraph_.open.empty();
  /// Whether an operand has run-time strides. Prefetching needs constant ones.
  bool open_strides_ = std::ranges::any_of(subgraph_.open.slots, [&](const auto& entry) {
    return std::ranges::count(graph::heavy_node(subgraph_)->inputs, entry.first.first) > 0;
  });
  std::int64_t buffer_bytes_ = graph::buffer_bytes(subgraph_);
  /// Whether there is enough work to justify the extra code of prefetching, and of unrolling.
  bool large_ = graph::flops(subgraph_) > 3e7;
  bool medium_ = graph::flops(subgraph_) > 2e6;
  mutable std::mutex mutex_;
  mutable std::map<LayoutChoices, Lowering> lowerings_;
  std::vector<Winograd> winograds_;
  std::vector<Knob> knobs_;
};

}  // namespace
}  // namespace contraction

FamilyPointer make_contraction(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<contraction::ContractionFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
