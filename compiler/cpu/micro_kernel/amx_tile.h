// The innermost loops of a contraction on AMX, which sum up to 2×2 tile registers of results.
//
// A tile register has up to 16 rows of 16 lanes, and a lane has 32 bits. One instruction multiplies
// a register of A (rows × steps) by one of B (steps × 16 columns). Each lane of those holds the
// consecutive terms of one step.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu {

/// The most rows of a tile register, and the lanes in a row.
inline constexpr std::int64_t kAmxSide = 16;

/// Emits `body` with the registers configured for that many rows of A and steps of the depth. Do
/// this once in each task, because PyTorch configures them too, on the same threads.
void with_amx(ir::Builder& code, const ir::Expr& rows, std::int64_t steps,
              const std::function<void()>& body);

/// One or two registers of an operand.
struct AmxOperand {
  std::array<ir::Expr, 2> pointers;
  ir::Expr row_bytes;   ///< From one row of a register to the next.
  ir::Expr has_second;  ///< Whether the second register is used.
};

struct AmxTile {
  const MicroKernel* micro_kernel = nullptr;
  AmxOperand a;
  AmxOperand b;
  /// Outermost first. One iteration of the innermost loop covers the configured steps.
  std::vector<DepthLoop> depth;
  /// Scratch for the 32-bit sums of each register of A. Those of B's second register follow those
  /// of its first in each row.
  std::array<ir::Expr, 2> sums;
  std::int64_t sums_row_lanes = 2 * kAmxSide;
  ir::Expr adding;  ///< Whether the sums start from what is in the scratch, and not from zero.
  /// If set, it points to the lanes that the sums of every row start from instead.
  std::optional<ir::Expr> initial;
};

/// It must be inside `with_amx`.
void emit_amx_tile(ir::Builder& code, const AmxTile& tile);

/// The most steps that an instruction can take at a time, if they must divide `steps`.
std::int64_t amx_steps_dividing(std::int64_t steps);

// These figures come from Intel's published latencies, and have not been fitted to measurements.

/// The cycles for one instruction on each result of a grid of registers, taken 2×2 at a time.
double amx_grid_cycles(std::int64_t row_registers, std::int64_t column_registers);
/// The cycles to wait for a tile's last instructions and store its sums.
inline constexpr double kAmxTileCycles = 150;
/// The cycles to configure and release the registers.
inline constexpr double kAmxTaskCycles = 250;

}  // namespace aoe::compiler::cpu
