// The direct and dot algorithms: blocked loops, with optional packing, around the micro-kernel.
#pragma once

#include <optional>

#include "compiler/cpu/contraction/index_maps.h"
#include "compiler/cpu/contraction/pairing.h"
#include "compiler/cpu/contraction/schedule.h"
#include "compiler/kernels.h"

namespace aoe::kernels {

struct DirectProblem {
  const graph::Subgraph& subgraph;
  const Epilogue& epilogue;
  const Formulation& formulation;
  const Target& target;
  const Pairing* pairing = nullptr;  ///< If set, `subgraph` is that one's.

  [[nodiscard]] bool constant(TensorSlot slot) const {
    return subgraph.values[formulation.tensors.at(slot).id].role == graph::Role::Constant;
  }
  /// Whether a block of an operand is packed row by row, which widens it without a transposition.
  [[nodiscard]] bool only_widens(const Contraction& part, TensorSlot operand,
                                 const Schedule& schedule) const {
    return operand == SlotA && schedule.pack_a == PerBlock && formulation.tensors[SlotA].narrow() &&
           part.depth.back().strides[SlotA] == 1;
  }
};

/// Nothing if the schedule cannot compute the problem.
std::optional<Estimate> estimate_direct(const DirectProblem& problem, const Schedule& schedule);
void emit_direct(ir::Builder& code, const DirectProblem& problem, const Schedule& schedule);

}  // namespace aoe::kernels
