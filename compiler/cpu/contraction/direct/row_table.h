// Locates the rows of a product with open sizes, where they follow no single stride.
//
// A tile may span several lines of an image, and finding a row's line takes a division. So each
// task first lists its rows' offsets.
#pragma once

#include <optional>
#include <vector>

#include "compiler/cpu/contraction/direct/loop_nest.h"

namespace aoe::compiler::cpu::contraction {

class RowTable {
 public:
  /// Emits the code that fills the table. The task must have rows.
  RowTable(const LoopNest& nest, const TaskWork& work);

  /// The rows of the task's whole product.
  [[nodiscard]] const ir::Expr& rows() const { return rows_; }
  [[nodiscard]] TileUnit unit(const ir::Expr& row) const;

 private:
  const Contraction& part_;
  ir::Expr rows_;
  /// A list for each tensor that needs one. It is indexed by the row's number in the whole product.
  std::vector<std::optional<ir::Expr>> lists_;
};

}  // namespace aoe::compiler::cpu::contraction
