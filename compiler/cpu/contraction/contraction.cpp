// The contraction family: matmuls, convolutions and their gradients.
//
//   schedule.h        the knobs as a struct
//   schedule_space.h  their values, and which schedules are equivalent
//   first_guesses.h   which schedules to try first
//   algorithms.h      estimates or emits a schedule, with one of the three folders
//   lowering.h        the operator as matrix products, with a stride for each loop and tensor
//   open_lowering.h   the same with open sizes, and open_loops.h has their loops and tasks
//   staging.h         the copies that pad an operand or change a layout
//   direct/           blocked loops and packing around the register tile
//   winograd/         Winograd's algorithm for 3×3 and 1-D convolutions
//   weight_gradient/  a second family, for weight gradients with open sizes
//   amx/              bfloat16 on AMX's tile registers
#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/cpu/contraction/first_guesses.h"
#include "compiler/cpu/family.h"

namespace aoe::compiler::cpu {
namespace contraction {
namespace {

using search::Tiling;

class ContractionFamily final : public CpuFamily {
 public:
  ContractionFamily(graph::Subgraph subgraph, Target target)
      : algorithms_(std::move(subgraph), std::move(target)), space_(algorithms_) {}

  [[nodiscard]] std::vector<search::Knob> knobs() const override { return space_.knobs(); }

  [[nodiscard]] std::vector<Tiling> starts() const override {
    return first_guesses(algorithms_, space_);
  }

  [[nodiscard]] std::vector<Tiling> later_starts() const override {
    return later_guesses(algorithms_, space_);
  }

  [[nodiscard]] Tiling canonical(Tiling tiling) const override {
    return kScheduleFields.pack(space_.repaired(kScheduleFields.unpack(tiling)));
  }

  [[nodiscard]] bool valid(const Tiling& tiling) const override {
    return std::isfinite(algorithms_.cycles(kScheduleFields.unpack(tiling)));
  }

  [[nodiscard]] std::vector<double> features(const Tiling& tiling) const override {
    const ContractionSchedule schedule = kScheduleFields.unpack(tiling);
    const Estimate guess = algorithms_.estimate(schedule).value_or(Estimate{});
    const double total = guess.multiply + guess.overhead + guess.move + guess.memory;
    return {std::log(algorithms_.cycles(guess)),
            std::log1p(guess.multiply),
            guess.overhead / total,
            guess.move / total,
            guess.memory / total,
            std::log1p(guess.l1_share),
            std::log1p(guess.l2_share),
            load_balance(guess.tasks, algorithms_.target().threads),
            std::log(static_cast<double>(guess.tasks)),
            static_cast<double>(schedule.rows * schedule.vectors) /
                algorithms_.target().chip.vector_registers()};
  }

  [[nodiscard]] TilingProperties properties(const Tiling& tiling) const override {
    const ContractionSchedule schedule = kScheduleFields.unpack(tiling);
    if (schedule.winograd()) return {.accuracy = AccuracyClass::Winograd};
    if (schedule.algorithm == Amx) return {.extensions = algorithms_.amx_kernel()->needs};
    const DirectContraction direct = algorithms_.direct(schedule);
    return {.accuracy = schedule.algorithm == InnerProduct ? AccuracyClass::InnerProduct
                                                           : AccuracyClass::Direct,
            .extensions = direct.micro_kernel().needs,
            .epilogue_in_place = stores_results_once(direct, schedule)};
  }

  /// Winograd counts only if it is among the starts, which means that it is estimated to compete.
  [[nodiscard]] double least_work_share(std::span<const Tiling> starts) const override {
    if (algorithms_.amx_kernel() != nullptr) return 1 / algorithms_.amx_kernel()->rate;
    const auto is_winograd = [](const Tiling& tiling) {
      return kScheduleFields.unpack(tiling).winograd();
    };
    if (std::ranges::any_of(starts, is_winograd)) return kWinogradShare;
    const auto is_inner_product = [](const Tiling& tiling) {
      return kScheduleFields.unpack(tiling).algorithm == InnerProduct;
    };
    if (std::ranges::any_of(starts, is_inner_product)) return 2.0 / 3;
    const std::optional<LanePacking>& packing = algorithms_.lane_packing();
    return packing ? 1 / packing->micro_kernel().rate : 1;
  }

  [[nodiscard]] std::optional<double> estimated_cycles(const Tiling& tiling) const override {
    return algorithms_.cycles(kScheduleFields.unpack(tiling));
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
    algorithms_.emit(code, kScheduleFields.unpack(tiling));
  }

 private:
  Algorithms algorithms_;
  ScheduleSpace space_;
};

}  // namespace
}  // namespace contraction

FamilyPointer make_contraction(const graph::Subgraph& subgraph, const Target& target) {
  return std::make_unique<contraction::ContractionFamily>(subgraph, target);
}

}  // namespace aoe::compiler::cpu
