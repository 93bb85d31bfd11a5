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
  ir::Type operand = ir::kFloat32;  ///< The element type of A and of B.
  ir::Type sum = ir::kFloat32;
  /// How many consecutive terms of a sum one instruction adds in each lane: XNNPACK's `kr`.
  std::int64_t terms = 1;
  target::Features needs;  ///< What the chip must have beyond the features of its `Isa`.
  double rate = 1;         ///< Terms in a cycle, relative to float32 multiply-adds.

  std::string_view lane_name;  ///< What generated source calls the terms of one lane.
  /// `pack(term...)` takes `terms` vectors that were loaded as float32, and puts their narrow
  /// elements side by side in 32-bit lanes.
  std::optional<ir::Intrinsic> pack;
  /// `instruction(sum, a, b)` returns the new sum. Without one, that is `sum + a * b`.
  std::optional<ir::Intrinsic> instruction;
  /// Defines `instruction` in plain C, so that any machine can test the code around it.
  std::string_view portable_instruction;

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

}  // namespace aoe::compiler::cpu
