// The weights of an integer product, packed as int8 for a micro-kernel.
//
// Each matrix is cut into panels as wide as the register tile, and laid out as
// [panel][step][column][term]. If the product needs the sums of A's rows, a last panel of one
// vector holds ones. Packing runs once if the weights are constant. If the columns are open, zeros
// fill the last panel to the whole width.
#pragma once

#include "compiler/cpu/integer/product.h"

namespace aoe::compiler::cpu::integer {

struct Panel {
  ir::Expr weights;      ///< Bytes.
  ir::Expr column_sums;  ///< One int32 lane for each column.
  ir::Expr run_ends;     ///< See short_sums.h.
  std::int64_t vectors = 0;
  bool has_8_bits = false;
};

class PackedWeights {
 public:
  /// Adds the stage that packs them.
  PackedWeights(ir::Builder& code, const IntegerProduct& product, const MicroKernel& kernel,
                std::int64_t tile_vectors);

  /// Panel number `index` of a matrix, which the caller knows to have that many vectors.
  [[nodiscard]] Panel panel(const ir::Expr& matrix, const ir::Expr& index,
                            std::int64_t vectors) const;
  /// The vectors in all panels of a matrix, without its ones.
  [[nodiscard]] const ir::Expr& vectors() const { return vectors_; }
  [[nodiscard]] Panel ones(const ir::Expr& matrix) const;
  [[nodiscard]] ir::Expr column_sums(const ir::Expr& matrix) const;

 private:
  [[nodiscard]] Panel panel_at(const ir::Expr& matrix, const ir::Expr& index,
                               const ir::Expr& first_vector, std::int64_t vectors) const;
  void pack(ir::Builder& code, const Panel& to, const ir::Expr& columns,
            const std::optional<ir::Expr>& from) const;

  const IntegerProduct& product_;
  const MicroKernel& kernel_;
  DepthLayout depth_;
  std::int64_t lanes_;
  std::int64_t tile_vectors_;
  // These describe one matrix, without its ones.
  ir::Expr panels_;
  ir::Expr vectors_;
  std::int64_t ones_;  ///< 1 if there is a panel of ones.
  ir::Expr weights_;
  ir::Expr column_sums_;
  ir::Expr run_ends_;
};

}  // namespace aoe::compiler::cpu::integer
