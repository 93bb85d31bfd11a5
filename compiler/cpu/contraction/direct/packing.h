// Copies an operand into the order in which the register tile reads it.
#pragma once

#include "compiler/cpu/contraction/direct/loop_nest.h"

namespace aoe::compiler::cpu::contraction {

/// A block of an operand, packed as [tile][depth][element]. With `by_rows` it is
/// [tile][element][depth].
struct Panels {
  ir::Expr pointer;  ///< Points to the block's first step in tile `first_tile`.
  ir::Expr first_tile;
  ir::Expr steps;
  std::int64_t step_floats = 0;
  bool by_rows = false;
  /// For the inner product: the steps that every block takes, with its header. Otherwise 0.
  std::int64_t block_steps = 0;

  [[nodiscard]] std::int64_t step_stride() const { return by_rows ? 1 : step_floats; }
  /// The steps that a block of `terms` terms takes.
  [[nodiscard]] ir::Expr stored_steps(const ir::Expr& terms) const {
    return block_steps > 0 ? block_steps : terms;
  }
  /// The floats from a tile's first block to `block`, if the operand is packed whole.
  [[nodiscard]] ir::Expr offset_of(const DepthBlock& block) const {
    return (block_steps > 0 ? block.index * block_steps : block.first_step) * step_floats;
  }
  [[nodiscard]] ir::Expr element_stride() const { return by_rows ? stored_steps(steps) : 1; }
  [[nodiscard]] ir::Expr floats() const { return steps * step_floats; }
  [[nodiscard]] ir::Expr of(const ir::Expr& tile) const {
    return pointer + (tile - first_tile) * floats();
  }
};

/// One operand, packed as its schedule says.
class PackedOperand {
 public:
  /// If the operand is packed whole, adds the stage that does it.
  PackedOperand(const LoopNest& nest, TensorSlot operand);

  /// Returns a task's block, and packs it first if necessary. The result is unused if the operand
  /// is unpacked.
  [[nodiscard]] Panels fetch(const TaskWork& work, const DepthBlock& block,
                             const RowTable* row_table) const;
  /// Locates a block of an operand that is packed whole.
  [[nodiscard]] Panels find(const TaskWork& work, const DepthBlock& block) const;

 private:
  /// The extents of the batch that the packed copy has.
  [[nodiscard]] std::vector<ir::Expr> batch_extents() const;
  /// The layout of the whole packed copy, or of a task's block. It has no pointer yet.
  [[nodiscard]] Panels layout() const;
  [[nodiscard]] Panels in_batch(const ir::Expr& batch, const DepthBlock& block) const;

  const LoopNest* nest_;
  TensorSlot operand_;
  ir::Expr whole_;
};

}  // namespace aoe::compiler::cpu::contraction
