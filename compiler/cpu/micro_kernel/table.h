// The instructions that the innermost loop of a contraction can multiply with.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "compiler/ir/expr.h"
#include "target/chip.h"

namespace aoe::compiler::cpu {

/// A row of the table in table.cpp. The tile's height and width (XNNPACK's `mr` and `nr`) are not
/// part of it, because they are knobs.
struct MicroKernel {
  std::string_view name;            ///< What a knob calls it.
  ir::Type operand = ir::kFloat32;  ///< The element type of A. B has it too, or is int8.
  ir::Type sum = ir::kFloat32;
  /// How many consecutive terms of a sum one instruction adds in each lane: XNNPACK's `kr`.
  std::int64_t terms = 1;
  target::Features needs;     ///< What the chip must have beyond the features of its `Isa`.
  target::Features baseline;  ///< The features of an `Isa` that it also needs.
  double rate = 1;            ///< Terms in a cycle, relative to float32 multiply-adds.
  /// With 7, it is exact only for weights from -64 to 64.
  std::int64_t weight_bits = 8;
  /// If set, the instruction adds into 16-bit halves of each lane, which wrap around. See
  /// compiler/cpu/integer/short_sums.h.
  bool short_sums = false;
  /// If set, the instruction multiplies AMX's tile registers, and only amx_tile.h can emit it.
  bool tiles = false;
  /// Set if it has never run on real hardware. Each machine then checks it before it is used: see
  /// compiler/plan/instruction_check.h.
  bool unproven = false;

  std::string_view lane_name;  ///< What generated source calls the terms of one lane.
  /// `pack(term...)` takes `terms` vectors that were loaded as float32, and puts their narrow
  /// elements side by side in 32-bit lanes.
  std::optional<ir::Intrinsic> pack;
  /// `load_weights(pointer)` widens B as it loads it.
  std::optional<ir::Intrinsic> load_weights;
  /// `instruction(sum, a, b)` returns the new sum. Without one, that is `sum + a * b`.
  std::optional<ir::Intrinsic> instruction;
  /// Defines `instruction` in plain C, so that any machine can test the code around it. Empty if
  /// every chip of the baseline has the instruction.
  std::string_view portable_instruction;

  [[nodiscard]] bool runs_on(const target::Chip& chip) const {
    return chip.features.includes(baseline) && chip.features.includes(needs);
  }
  [[nodiscard]] ir::Expr multiply_add(const ir::Expr& total, const ir::Expr& a,
                                      const ir::Expr& b) const {
    return instruction ? ir::call(*instruction, total.type(), {total, a, b}) : total + a * b;
  }
};

std::span<const MicroKernel> micro_kernels();
/// The float32 multiply-add. Every chip has it, and it serves any operands, since loads widen them.
inline const MicroKernel& float32_micro_kernel() { return micro_kernels().front(); }
/// The fastest row that the chip has for operands of that type, or else the float32 one.
const MicroKernel& best_micro_kernel(const target::Chip& chip, ir::Type operand);
/// The same among the rows that work on vector registers.
const MicroKernel& best_vector_micro_kernel(target::Chip chip, ir::Type operand);

}  // namespace aoe::compiler::cpu
