// Exact sums of bytes times 7-bit weights, mostly in 16-bit arithmetic, for x86 without VNNI.
//
// Widening each step's products to 32 bits takes as many multiplications as the products do. So a
// run of steps is summed in 16 bits, and widened once. If the magnitudes of a lane's weights add up
// to at most 256 over the run, its sum can have at most 65,281 values, whatever the bytes are.
// Starting the sum at minus the middle of those values makes it end within int16.
//
// Two steps, which are one pass, always fit. Packing marks how many passes each run has, from the
// weights themselves. With trained weights a run has about three. Each task computes the starting
// values, which would take half as much memory as the weights if they were stored.
//
// With 8-bit weights, a pass may have a pair of weights that could saturate the instruction. Such a
// pass is a run of its own. Its sums are dropped, and it is computed again one term at a time.
#pragma once

#include "compiler/cpu/integer/weights.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::integer {

inline constexpr std::int64_t kPassSteps = 2;

/// Sets `panel.run_ends`: one byte for each pass, which is not 0 if a run ends with that pass.
void find_run_ends(ir::Builder& code, const MicroKernel& kernel, const Panel& panel,
                   const ir::Expr& steps);

/// The starting values of one panel's runs, in a task's scratch.
class ShortSums {
 public:
  /// `totals` has the values that each vector's sums are to start from.
  ShortSums(ir::Builder& code, const MicroKernel& kernel, Panel panel, const ir::Expr& steps,
            const std::vector<ir::Expr>& totals);

  /// Emits a register tile, and stores its int32 sums in rows that are `pitch` lanes apart.
  void multiply(ir::Builder& code, RegisterTile tile, const ir::Expr& to, std::int64_t pitch) const;

 private:
  void redo_saturating_passes(ir::Builder& code, const RegisterTile& tile, const ir::Expr& to,
                              std::int64_t pitch) const;

  Panel panel_;
  ir::Expr starts_;      ///< [run][vector]
  ir::Expr totals_;      ///< Less the starting values of all runs.
  ir::Expr saturating_;  ///< The numbers of the passes that could saturate.
  ir::Expr saturating_count_;
};

}  // namespace aoe::compiler::cpu::integer
