// The copies of whole tensors that a lowering asks for, before and after its contractions.
#pragma once

#include "compiler/cpu/contraction/lowering.h"
#include "compiler/ir/builder.h"
#include "target/chip.h"

namespace aoe::compiler::cpu::contraction {

struct Staging {
  [[nodiscard]] bool constant(TensorSlot slot) const {
    return subgraph.values[lowering.tensors.at(slot).id].role == graph::Role::Constant;
  }
  /// What the contractions read as that operand: `given`, or a copy that a new stage makes of it.
  ir::Expr operand(ir::Builder& code, TensorSlot slot, const ir::Expr& given) const;
  /// What the contractions write: the subgraph's output, or scratch for each part of a split sum.
  ir::Expr result(ir::Builder& code) const;
  /// If `written` is scratch, adds the stages that make the output from it.
  void finish(ir::Builder& code, const ir::Expr& written) const;
  void add_cost(Estimate& total, const target::Chip& chip) const;

  const graph::Subgraph& subgraph;
  const Lowering& lowering;
  std::int64_t split = 1;
};

/// The cycles to copy or transpose one float, when the floats come in contiguous runs of `run`.
double move_cycles(const target::Chip& chip, bool transposed, std::int64_t run);

}  // namespace aoe::compiler::cpu::contraction
