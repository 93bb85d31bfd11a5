// The AMX algorithm: bfloat16 contractions on tile registers.
//
//   geometry.h  how a contraction is cut into registers, blocks and tasks
//   panels.h    packs the operands
//   amx.cpp     the loops around the tile, and the epilogue
//   cost.cpp    the estimate
#pragma once

#include <optional>

#include "compiler/cpu/contraction/lowering.h"
#include "compiler/cpu/micro_kernel/table.h"

namespace aoe::compiler::cpu::contraction {

struct AmxContraction {
  const graph::Subgraph& subgraph;
  const Epilogue& epilogue;
  const Lowering& lowering;  ///< Made with `narrow_copies`.
  const Target& target;
  const MicroKernel& micro_kernel;
};

/// The chip's AMX instruction for the contraction's operands, or null if it has none.
const MicroKernel* amx_micro_kernel(const graph::Subgraph& subgraph, const target::Chip& chip);
/// Whether tile registers can load the operand A where it is.
bool amx_reads_in_place(const Lowering& lowering);

/// Returns nothing if the schedule is not valid for this contraction.
std::optional<Estimate> estimate_amx(const AmxContraction& amx,
                                     const ContractionSchedule& schedule);
void emit_amx(ir::Builder& code, const AmxContraction& amx, const ContractionSchedule& schedule);

}  // namespace aoe::compiler::cpu::contraction
