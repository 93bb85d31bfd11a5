// Locates the rows of a product with open sizes, where they follow no single stride.
//
// A tile may span several lines of an image, and finding a row's line takes a division. So each
// task first lists its rows' offsets. With virtual padding it lists a pointer for each row and tap.
#pragma once

#include <vector>

#include "compiler/cpu/contraction/direct/loop_nest.h"
#include "compiler/cpu/contraction/open_loops.h"

namespace aoe::compiler::cpu::contraction {

class RowTable {
 public:
  /// Emits the code that fills the table. The task must have rows.
  RowTable(const LoopNest& nest, const TaskWork& work);

  /// The rows of the task's whole product.
  [[nodiscard]] const ir::Expr& rows() const { return rows_; }
  [[nodiscard]] TileUnit unit(const ir::Expr& row) const;
  /// The pointers to a tile's rows for one tap of a block. A row in the padding points at zeros.
  [[nodiscard]] std::vector<ir::Expr> at_tap(const TileSide& tile, const DepthBlock& block,
                                             const std::vector<ir::Expr>& tap) const;

 private:
  /// Scratch for `count` lists, each indexed by the row's number in the whole product.
  ir::Expr make_lists(std::int64_t count);
  void list_offsets(const Line& line, const Offsets& first) const;
  void list_taps(const Line& line, const Offsets& first) const;

  const LoopNest& nest_;
  const TaskWork& work_;
  ir::Expr rows_;
  ir::Range own_;
  std::vector<std::optional<ir::Expr>> offsets_;  ///< A list for each tensor that needs one.
  ir::Expr taps_;
  ir::Expr zeros_;
};

}  // namespace aoe::compiler::cpu::contraction
