// Copies an operand into the order in which the micro-kernel reads it.
#pragma once

#include "compiler/cpu/contraction/nest.h"

namespace aoe::kernels {

/// A block of an operand packed as [tile][depth][the tile's elements], or `by_rows` with the
/// last two the other way round.
struct Panels {
  ir::Expr pointer;  ///< At the block's first step, in tile `first_tile`.
  ir::Expr first_tile;
  std::int64_t steps = 0;
  std::int64_t step_floats = 0;
  bool by_rows = false;

  [[nodiscard]] std::int64_t step_stride() const { return by_rows ? 1 : step_floats; }
  [[nodiscard]] std::int64_t element_stride() const { return by_rows ? steps : 1; }
  [[nodiscard]] std::int64_t floats() const { return steps * step_floats; }
  [[nodiscard]] ir::Expr of(const ir::Expr& tile) const {
    return pointer + (tile - first_tile) * floats();
  }
};

/// One operand, packed in whichever way its schedule says.
class PackedOperand {
 public:
  /// Adds the stage that packs it whole, if it has one.
  PackedOperand(const Nest& nest, TensorSlot operand);

  /// Makes a task's block ready. The result means nothing if the operand is unpacked.
  [[nodiscard]] Panels fetch(const Assignment& work, const DepthBlock& block) const;
  /// Where a block is, if the operand is packed whole.
  [[nodiscard]] Panels find(const ir::Expr& batch, const DepthBlock& block) const;

 private:
  const Nest* nest_;
  TensorSlot operand_;
  ir::Expr whole_;
};

}  // namespace aoe::kernels
