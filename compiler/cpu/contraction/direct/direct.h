// The direct, dot and inner product algorithms: blocked loops, with optional packing, around the
// register tile.
#pragma once

#include <optional>

#include "compiler/cpu/contraction/direct/lane_packing.h"
#include "compiler/cpu/contraction/lowering.h"
#include "compiler/cpu/contraction/schedule.h"
#include "compiler/generator.h"

namespace aoe::compiler::cpu::contraction {

struct DirectContraction {
  const graph::Subgraph& subgraph;
  const Epilogue& epilogue;
  const Lowering& lowering;
  const Target& target;
  const LanePacking* lane_packing = nullptr;  ///< If set, `subgraph` is its packed one.

  [[nodiscard]] const MicroKernel& micro_kernel() const {
    return lane_packing != nullptr ? lane_packing->micro_kernel() : float32_micro_kernel();
  }
  [[nodiscard]] bool constant(TensorSlot slot) const {
    return subgraph.values[lowering.tensors.at(slot).id].role == graph::Role::Constant;
  }
  /// Whether packing only widens a block of the operand to float32, and so keeps it row by row.
  [[nodiscard]] bool only_widens(const Contraction& part, TensorSlot operand,
                                 const ContractionSchedule& schedule) const {
    return operand == SlotA && schedule.pack_a == PerBlock && lowering.tensors[SlotA].narrow() &&
           part.depth.back().strides[SlotA] == 1;
  }
};

/// Returns nothing if the schedule is not valid for this contraction.
std::optional<Estimate> estimate_direct(const DirectContraction& direct,
                                        const ContractionSchedule& schedule);
/// Whether each result is stored only once, after its epilogue has read its operands.
bool stores_results_once(const DirectContraction& direct, const ContractionSchedule& schedule);
void emit_direct(ir::Builder& code, const DirectContraction& direct,
                 const ContractionSchedule& schedule);

}  // namespace aoe::compiler::cpu::contraction
