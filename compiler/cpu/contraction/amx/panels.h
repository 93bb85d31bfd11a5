// Packs an operand for tile registers: a unit of A as [row][step], and one of B as [step][column].
//
// Zeros fill the depth of both operands up to whole instructions, so no stray value is multiplied
// into a result. The spare rows and columns of a unit may hold anything, as they reach only sums
// that are dropped.
#pragma once

#include "compiler/cpu/contraction/amx/geometry.h"

namespace aoe::compiler::cpu::contraction::amx {

class Panels {
 public:
  /// If the operand is packed whole, adds the stage that does it.
  Panels(ir::Builder& code, const Geometry& geometry, const MicroKernel& micro_kernel,
         TensorSlot operand, ir::Expr source, bool whole, bool constant);

  /// The first unit of a range of tiles in a block of the depth. Packs them first if necessary.
  [[nodiscard]] ir::Expr fetch(const ir::Expr& batch, const DepthPart& block,
                               const ir::Range& tiles) const;

 private:
  [[nodiscard]] ir::Expr find(const ir::Expr& batch, const DepthPart& block,
                              const ir::Expr& tile) const;
  void pack(const ir::Expr& to, const ir::Expr& batch, const DepthPart& block,
            const ir::Range& tiles) const;
  void pack_unit(const ir::Expr& to, const ir::Expr& from, const DepthPart& block,
                 const Unit& unit) const;
  /// Copies adjacent terms to [row or column][step].
  void copy_terms(const ir::Expr& to, const ir::Expr& from, const DepthPart& block,
                  const Unit& unit) const;
  /// Pairs up terms into [step][row or column], for `units` consecutive units of `count` each.
  void interleave_terms(const ir::Expr& to, const ir::Expr& from, const DepthPart& block,
                        const ir::Expr& count, const ir::Expr& units) const;
  /// Zeros the steps from the block's last one to the end of its last instruction.
  void fill_steps(const ir::Expr& to, const DepthPart& block, std::int64_t step_floats) const;
  [[nodiscard]] ir::Expr paired(const ir::Expr& even, const ir::Expr& odd) const;

  ir::Builder& code_;
  const Geometry& geometry_;
  const Side& side_;
  const MicroKernel& micro_kernel_;
  TensorSlot operand_;
  ir::Expr source_;
  std::int64_t unit_floats_;
  std::optional<ir::Expr> whole_;
};

}  // namespace aoe::compiler::cpu::contraction::amx
