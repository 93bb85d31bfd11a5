#include "compiler/cpu/contraction/first_guesses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "graph/analysis/cost.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using search::Tiling;

class Guesser {
 public:
  Guesser(const Algorithms& algorithms, const ScheduleSpace& space)
      : algorithms_(algorithms), space_(space) {}

  /// The best guess from each of `basic_schedules`. The estimate is least reliable when it compares
  /// those, so the search measures several of them early.
  [[nodiscard]] std::vector<Tiling> starts() const {
    std::set<std::pair<double, Tiling>> guesses;
    for (const ContractionSchedule& kind : basic_schedules()) {
      const ContractionSchedule best = best_guess(kind);
      guesses.emplace(algorithms_.cycles(best), kScheduleFields.pack(best));
    }
    constexpr double kWorthTrying = 1.5;
    const std::size_t most_kinds = large_ ? 4 : 6;
    std::vector<Tiling> starts;
    bool direct = false;
    for (const auto& [cost, tiling] : guesses) {
      const bool is_direct = kScheduleFields.unpack(tiling).algorithm <= Dot;
      if ((cost <= kWorthTrying * guesses.begin()->first && starts.size() < most_kinds) ||
          (is_direct && !direct)) {
        starts.push_back(tiling);
        direct = direct || is_direct;
      }
    }
    if (large_) add_variants_of_default(starts);
    return starts;
  }

  /// First the best guess of each kind: algorithm, orientation, padding, packing of B, and whole
  /// sums or a share of each for every thread. Then those kinds' guesses with other register tiles.
  [[nodiscard]] std::vector<Tiling> later_starts() const {
    using Kind = std::array<std::int64_t, 5>;
    std::map<Kind, std::pair<double, Tiling>> best_of_kind;
    for (ContractionSchedule kind : basic_schedules()) {
      for (const std::int64_t packing : {Unpacked, PerBlock, Whole}) {
        for (const std::int64_t split : {1, algorithms_.target().threads}) {
          kind.pack_b = packing;
          kind.split = split;
          const ContractionSchedule best =
              best_guess(kind, {&ContractionSchedule::pack_a, &ContractionSchedule::pack_b,
                                &ContractionSchedule::split});
          const std::pair guess{algorithms_.cycles(best), kScheduleFields.pack(best)};
          const Kind found{best.algorithm, best.swap, best.padding, best.pack_b, best.split};
          auto& known = best_of_kind.try_emplace(found, guess).first->second;
          known = std::min(known, guess);
        }
      }
    }
    std::set<std::pair<double, Tiling>> kinds;
    for (const auto& entry : best_of_kind) kinds.insert(entry.second);
    constexpr double kWorthTrying = 1.6;
    const double most_cycles = kWorthTrying * kinds.begin()->first;
    std::vector<Tiling> starts;
    std::set<std::pair<double, Tiling>> variants;
    for (const auto& [cost, tiling] : kinds) {
      if (cost > most_cycles) break;
      starts.push_back(tiling);
      for (const ContractionSchedule& other : with_other_widths(kScheduleFields.unpack(tiling)))
        variants.emplace(algorithms_.cycles(other), kScheduleFields.pack(other));
    }
    for (const auto& [cost, tiling] : variants) {
      if (cost <= most_cycles) starts.push_back(tiling);
    }
    return starts;
  }

 private:
  void add_direct_schedules(const ContractionSchedule& base,
                            std::vector<ContractionSchedule>& all) const {
    ContractionSchedule kind = base;
    kind.depth_block = 1024;
    all.emplace_back(kind).algorithm = Dot;
    all.emplace_back(base).depth_block = 64;
    kind.depth_block = 512;
    kind.pack_b = PerBlock;
    for (const std::int64_t padding : space_.knob(&ContractionSchedule::padding).values) {
      kind.padding = padding;
      if (!space_.padding_applies(kind)) continue;
      all.push_back(kind);
      all.emplace_back(kind).hold_rows = 1;
    }
  }

  /// The estimate hardly sees unrolling, prefetching and the tile's shape, and a short search has
  /// no trials to spare for finding them by chance.
  void add_variants_of_default(std::vector<Tiling>& starts) const {
    const auto add = [&](const ContractionSchedule& schedule) {
      starts.push_back(kScheduleFields.pack(space_.repaired(schedule)));
    };
    ContractionSchedule unrolled = kScheduleFields.unpack(starts.front());
    unrolled.unroll = space_.knob(&ContractionSchedule::unroll).values.back();
    add(unrolled);
    ContractionSchedule narrow = unrolled;
    narrow.vectors = unrolled.vectors == 2 ? 3 : 2;
    add(tallest_with_its_width(narrow));
    unrolled.prefetch_block = 1 - unrolled.prefetch_block;
    add(unrolled);
  }

  /// The best guess that keeps the schedule's kind and its number of vectors.
  [[nodiscard]] ContractionSchedule tallest_with_its_width(ContractionSchedule kind) const {
    kind.rows = space_.knob(&ContractionSchedule::rows).values.back();
    return coordinate_descent(space_.repaired(kind),
                              {&ContractionSchedule::pack_a, &ContractionSchedule::pack_b,
                               &ContractionSchedule::split, &ContractionSchedule::vectors});
  }

  [[nodiscard]] std::vector<ContractionSchedule> with_other_widths(ContractionSchedule kind) const {
    std::vector<ContractionSchedule> found;
    const std::int64_t own = kind.vectors;
    for (const std::int64_t vectors : space_.knob(&ContractionSchedule::vectors).values) {
      kind.vectors = vectors;
      if (vectors != own && space_.repaired(kind).vectors == vectors)
        found.push_back(tallest_with_its_width(kind));
    }
    return found;
  }

  /// One schedule for each combination that `coordinate_descent` cannot reach from another: the
  /// algorithm, the orientation, the loop order, and what is packed or transformed.
  [[nodiscard]] std::vector<ContractionSchedule> basic_schedules() const {
    std::vector<ContractionSchedule> all;
    for (const std::int64_t swap : space_.knob(&ContractionSchedule::swap).values) {
      for (const std::int64_t pairs : space_.knob(&ContractionSchedule::pairs).values)
        add_direct_schedules({.swap = swap, .pairs = pairs}, all);
      for (const std::int64_t hold_rows : {0, 1}) {
        if (algorithms_.has_inner_product()) {
          all.push_back({.algorithm = InnerProduct,
                         .swap = swap,
                         .depth_block = 256,
                         .hold_rows = hold_rows});
        }
        if (algorithms_.amx_kernel() == nullptr) continue;
        all.push_back({.algorithm = Amx, .swap = swap, .depth_block = 512, .hold_rows = hold_rows});
      }
      if (!algorithms_.has_winograd() ||
          (swap != 0 && algorithms_.op() != graph::Opcode::ConvWeightGrad))
        continue;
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
        kind.depth_block = space_.knob(&ContractionSchedule::depth_block).values.back();
        all.push_back(kind);
      }
    }
    return all;
  }

  /// The knobs in `fixed` keep the values of `kind`.
  [[nodiscard]] ContractionSchedule best_guess(ContractionSchedule kind,
                                               std::vector<ScheduleField> fixed = {}) const {
    kind.rows = 6;
    kind.vectors = algorithms_.target().chip.vector_registers() > 16 ? 4 : 2;
    if (kind.algorithm == InnerProduct) kind.vectors = 3;
    kind.row_block = kind.winograd() ? 32 : 256;
    kind.column_block = kind.algorithm == Amx || kind.algorithm == InnerProduct ? 256 : 64;
    // Unrolling to about 48 multiply-adds hides the loop's overhead.
    kind.unroll = medium_ ? 64 / algorithms_.target().chip.vector_registers() : 1;
    kind.prefetch_result = large_ ? 1 : 0;
    for (const ScheduleField field : kScheduleFields.fields)
      kind.*field = nearest_value(space_.knob(field), kind.*field);

    const bool repack = kind.algorithm == Amx || kind.algorithm == InnerProduct ||
                        (kind.algorithm == Direct && kind.pack_b != Unpacked);
    if (!repack)
      fixed.insert(fixed.end(), {&ContractionSchedule::pack_a, &ContractionSchedule::pack_b});
    std::vector<ContractionSchedule> found;
    for (const std::int64_t relayout : space_.knob(&ContractionSchedule::relayout).values) {
      if (relayout > 0 && kind.winograd()) break;
      kind.relayout = relayout;
      found.push_back(coordinate_descent(space_.repaired(kind), fixed));
    }
    ContractionSchedule best = std::ranges::min(
        found, {}, [&](const ContractionSchedule& one) { return algorithms_.cycles(one); });
    const bool unpacked =
        best.algorithm == Direct && best.pack_a == Unpacked && best.pack_b == Unpacked;
    best.prefetch_tile =
        large_ || best.algorithm == InnerProduct || algorithms_.growth() > 1 ? 1 : 0;
    // The hardware prefetcher has no time to find a pattern in short blocks that are read unpacked.
    const bool needs_prefetch =
        best.winograd() || best.pack_a == PerBlock || (unpacked && !rows_are_contiguous(best));
    // `prefetch_tile` already fetches held weights, and both at once would overload the memory.
    const bool holds_weights = best.algorithm == InnerProduct && best.hold_rows == 0 &&
                               algorithms_.direct(best).constant(SlotB);
    best.prefetch_block = large_ && needs_prefetch && !holds_weights ? 1 : 0;
    return space_.repaired(best);
  }

  /// Whether A is contiguous along the depth, in which case prefetching its next tile is enough.
  [[nodiscard]] bool rows_are_contiguous(const ContractionSchedule& schedule) const {
    const std::vector<StridedAxis>& depth =
        algorithms_.direct(schedule).lowering.contractions[0].depth;
    return depth.size() == 1 && depth[0].strides[SlotA] == 1 &&
           depth[0].extent <= schedule.depth_block;
  }

  /// Lowers the estimate by varying one knob at a time. The register tile's width and height are
  /// varied together.
  [[nodiscard]] ContractionSchedule coordinate_descent(
      ContractionSchedule best, const std::vector<ScheduleField>& fixed) const {
    double least = algorithms_.cycles(best);
    if (std::isinf(least)) return best;
    const auto consider = [&](ContractionSchedule candidate) {
      candidate = space_.repaired(candidate);
      if (const double cost = algorithms_.cycles(candidate); cost < 0.999 * least) {
        least = cost;
        best = candidate;
      }
    };
    const auto vary = [&](ScheduleField field, ContractionSchedule candidate) {
      for (const std::int64_t value : space_.knob(field).values) {
        candidate.*field = value;
        consider(candidate);
      }
    };
    constexpr int kRounds = 3;
    for (int round = 0; round < kRounds; ++round) {
      const double before = least;
      for (const ScheduleField field :
           {&ContractionSchedule::pack_b, &ContractionSchedule::row_block,
            &ContractionSchedule::column_block, &ContractionSchedule::depth_block,
            &ContractionSchedule::pack_a, &ContractionSchedule::split,
            &ContractionSchedule::rows}) {
        if (std::ranges::count(fixed, field) == 0) vary(field, best);
      }
      ContractionSchedule tallest = best;
      tallest.rows = space_.knob(&ContractionSchedule::rows).values.back();
      if (std::ranges::count(fixed, &ContractionSchedule::vectors) == 0)
        vary(&ContractionSchedule::vectors, tallest);
      if (least == before) break;
    }
    return best;
  }

  const Algorithms& algorithms_;
  const ScheduleSpace& space_;
  /// Whether there is enough work to justify the extra code of prefetching, and of unrolling.
  bool large_ = graph::flops(algorithms_.subgraph()) > 3e7;
  bool medium_ = graph::flops(algorithms_.subgraph()) * to_double(algorithms_.growth()) > 2e6;
};

}  // namespace

std::vector<search::Tiling> first_guesses(const Algorithms& algorithms,
                                          const ScheduleSpace& space) {
  return Guesser{algorithms, space}.starts();
}

std::vector<search::Tiling> later_guesses(const Algorithms& algorithms,
                                          const ScheduleSpace& space) {
  return Guesser{algorithms, space}.later_starts();
}

}  // namespace aoe::compiler::cpu::contraction
