#include "compiler/cpu/contraction/algorithms.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "compiler/cpu/contraction/open_lowering.h"
#include "compiler/cpu/micro_kernel/costs.h"
#include "graph/analysis/cost.h"

namespace aoe::compiler::cpu::contraction {
namespace {

/// Constants are packed before any run-time size is known, so one with an open stride cannot be.
graph::Subgraph with_fixed_constants(graph::Subgraph subgraph) {
  const graph::Node& node = *graph::heavy_node(subgraph);
  if (subgraph.open.empty()) return subgraph;
  for (const auto& [place, slot] : subgraph.open.slots) {
    if (std::ranges::count(node.inputs, place.first) > 0)
      subgraph.values[place.first].role = graph::Role::Tensor;
  }
  // An image is copied and transformed by stages that read the sizes.
  if (node.op != graph::Opcode::Matmul) subgraph.values[node.inputs[0]].role = graph::Role::Tensor;
  return subgraph;
}

/// Scaling an operand pays only if each of its values is then used many times.
bool suits_inner_product(const graph::Subgraph& subgraph) {
  constexpr double kLeastUses = 32;
  const graph::Node& node = *graph::heavy_node(subgraph);
  const double products = graph::flops(subgraph) / 2;
  const auto is_used_often = [&](graph::ValueId id) {
    return products > kLeastUses * to_double(subgraph.type(id).elements());
  };
  return is_used_often(node.inputs[SlotA]) && is_used_often(node.inputs[SlotB]) &&
         is_used_often(node.outputs[0]);
}

}  // namespace

Algorithms::Algorithms(graph::Subgraph subgraph, Target target)
    : subgraph_(with_fixed_constants(std::move(subgraph))),
      target_(std::move(target)),
      epilogue_(subgraph_),
      op_(graph::heavy_node(subgraph_)->op),
      lane_packing_(LanePacking::of(subgraph_, target_.chip)),
      amx_(amx_micro_kernel(subgraph_, target_.chip)),
      narrow_(std::ranges::any_of(
          graph::heavy_node(subgraph_)->inputs,
          [&](graph::ValueId id) { return subgraph_.type(id).dtype != graph::DType::Float32; })),
      inner_product_(target_.winograd && target_.chip.has_separate_adders() && !narrow_ &&
                     suits_inner_product(subgraph_)),
      growth_(growth_to_estimate(subgraph_)),
      buffer_bytes_(graph::buffer_bytes(subgraph_)) {
  if (target_.winograd && line_winograd_applies(subgraph_)) {
    for (const std::int64_t growth : {growth_, std::int64_t{1}})
      lines_.emplace_back(subgraph_, growth);
  }
  if (!target_.winograd || !winograd_applies(subgraph_)) return;
  for (const std::int64_t growth : {growth_, std::int64_t{1}}) {
    for (const bool swap : {false, op_ == graph::Opcode::ConvWeightGrad}) {
      for (const std::int64_t algorithm : {Winograd2, Winograd4})
        winograds_.emplace_back(subgraph_, algorithm, swap, growth);
    }
  }
}

DirectContraction Algorithms::direct(const ContractionSchedule& schedule, bool typical) const {
  const LayoutChoices choices{
      schedule.swap != 0,   schedule.relayout,
      schedule.split > 1,   schedule.algorithm == Dot,
      schedule.padding,     schedule.algorithm == Direct && schedule.pack_a == Unpacked && narrow_,
      schedule.pairs != 0,  false,
      typical ? 1 : growth_};
  const LanePacking* lane_packing = choices.pairs && lane_packing_ ? &*lane_packing_ : nullptr;
  const graph::Subgraph& seen = lane_packing != nullptr ? lane_packing->subgraph() : subgraph_;
  return {seen, epilogue_, lowering(seen, choices), target_, lane_packing};
}

AmxContraction Algorithms::amx(const ContractionSchedule& schedule, bool typical) const {
  const LayoutChoices choices{.swap = schedule.swap != 0,
                              .relayout = schedule.relayout,
                              .split = schedule.split > 1,
                              .narrow_copies = true,
                              .growth = typical ? 1 : growth_};
  return {subgraph_, epilogue_, lowering(subgraph_, choices), target_, *amx_};
}

const Lowering& Algorithms::lowering(const graph::Subgraph& seen,
                                     const LayoutChoices& choices) const {
  const std::scoped_lock lock{mutex_};
  auto found = lowerings_.find(choices);
  if (found == lowerings_.end()) {
    found = lowerings_.emplace(choices, lower(seen, epilogue_, choices)).first;
  }
  return found->second;
}

const Winograd& Algorithms::winograd(const ContractionSchedule& schedule, bool typical) const {
  return winograds_[static_cast<std::size_t>((typical ? 4 : 0) + schedule.swap * 2 +
                                             schedule.algorithm - Winograd2)];
}

std::optional<Estimate> Algorithms::estimate(const ContractionSchedule& schedule,
                                             bool typical) const {
  std::optional<Estimate> guess;
  if (schedule.winograd() && !lines_.empty()) {
    guess = line_winograd(typical)->estimate(schedule, target_);
  } else if (schedule.winograd()) {
    guess = winograd(schedule, typical).estimate(schedule, target_);
  } else if (schedule.algorithm == Amx) {
    guess = estimate_amx(amx(schedule, typical), schedule);
  } else {
    guess = estimate_direct(direct(schedule, typical), schedule);
  }
  // Limit the scratch: packing all the windows of a large image takes many times the image's
  // memory.
  constexpr std::int64_t kFreeFloats = std::int64_t{4} << 20U;
  const bool uses_much_scratch =
      schedule.pack_a == Whole || schedule.pack_b == Whole || schedule.split > 1;
  if (guess && uses_much_scratch &&
      guess->scratch_floats >
          kFreeFloats * target_.threads + buffer_bytes_ * (typical ? 1 : growth_)) {
    return std::nullopt;
  }
  return guess;
}

double Algorithms::cycles(const Estimate& guess) const {
  constexpr double kForkCycles = 4000;
  constexpr double kBarrierCycles = 1000;
  constexpr double kTaskCycles = 150;
  // Memory traffic overlaps the arithmetic only in part.
  const double work = guess.multiply + guess.overhead + guess.move + 0.6 * guess.memory +
                      kTaskCycles * static_cast<double>(guess.tasks);
  const double busy =
      1 / std::max(guess.largest_task,
                   1 / (target_.threads * load_balance(guess.tasks, target_.threads)));
  // With few tasks for each thread, the others cannot make up for a thread that is delayed.
  const double slack =
      1 + costs_of(target_.chip).straggling * target_.threads / static_cast<double>(guess.tasks);
  return std::max(work, guess.memory) / busy * slack + guess.waiting +
         (guess.tasks > 1 ? kForkCycles : 0) + kBarrierCycles * static_cast<double>(guess.stages);
}

double Algorithms::cycles(const ContractionSchedule& schedule) const {
  const std::optional<Estimate> guess = estimate(schedule);
  const std::optional<Estimate> larger = guess && growth_ > 1 ? estimate(schedule, false) : guess;
  if (!guess || !larger) return std::numeric_limits<double>::infinity();
  if (growth_ == 1) return cycles(*guess);
  constexpr double kWeightOfLarger = 0.3;
  return std::pow(cycles(*guess), 1 - kWeightOfLarger) *
         std::pow(cycles(*larger) / to_double(growth_), kWeightOfLarger);
}

void Algorithms::emit(ir::Builder& code, const ContractionSchedule& schedule) const {
  if (schedule.winograd() && !lines_.empty()) {
    line_winograd()->emit(code, schedule, target_, epilogue_);
  } else if (schedule.winograd()) {
    winograd(schedule).emit(code, schedule, target_, epilogue_);
  } else if (schedule.algorithm == Amx) {
    emit_amx(code, amx(schedule), schedule);
  } else {
    emit_direct(code, direct(schedule), schedule);
  }
}

}  // namespace aoe::compiler::cpu::contraction
