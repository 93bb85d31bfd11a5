// Activations that are rounded to int8, and their integer products with 4-bit weights.
//
// Each run of up to 32 terms of a row has its own scale, which makes its largest magnitude 127.
// Half of a run's products with nibbles add up to at most 16 · 15 · 127, so x86 can sum them in 16
// bits.
#pragma once

#include "compiler/cpu/micro_kernel/table.h"
#include "compiler/cpu/narrow_weights/panels.h"

namespace aoe::compiler::cpu::narrow {

inline constexpr std::int64_t kRunTerms = 32;

/// The instruction for rounded activations. It is null if the product must stay in floats.
const MicroKernel* rounding_kernel(const NarrowProduct& product, const target::Chip& chip);

class RoundedRows {
 public:
  /// Adds the stage that rounds the activations.
  RoundedRows(ir::Builder& code, const NarrowProduct& product, const MicroKernel& kernel,
              int threads);

  /// Sets `totals` to the product of one panel with `height` rows.
  void multiply(const Panels& panels, const ir::Expr& panel, const ir::Expr& first_row,
                std::int64_t height, const ir::Expr& totals) const;

 private:
  /// Gets a group, a run's number within it, and the run's terms.
  using RunBody = std::function<void(const ir::Expr&, const ir::Expr&, std::int64_t)>;

  void for_runs(const RunBody& body) const;
  /// The offset of a run's record within a row.
  [[nodiscard]] ir::Expr record(const ir::Expr& group, const ir::Expr& run) const;
  void round_run(const ir::Expr& from, std::int64_t terms, const ir::Expr& to) const;

  ir::Builder& code_;
  const NarrowProduct& product_;
  const MicroKernel& kernel_;
  std::int64_t row_floats_;
  ir::Expr records_;  ///< [row][group][run], each with the bytes, their scale and their sum.
};

}  // namespace aoe::compiler::cpu::narrow
