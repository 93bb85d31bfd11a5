// Applies the epilogue to a block of finished sums, and stores the results.
//
// The result is seen as a matrix. Its columns are an image's channels or a matmul's last axis, and
// its rows count through all other axes.
#pragma once

#include <functional>

#include "compiler/cpu/epilogue.h"
#include "compiler/cpu/int_vectors.h"
#include "compiler/cpu/integer/flat_axes.h"
#include "target/chip.h"

namespace aoe::compiler::cpu::integer {

/// One vector of a block.
struct ResultVector {
  ir::Expr block_row;
  ir::Expr block_column;
  ir::Expr row;  ///< In the whole result.
  ir::Expr column;
  ir::Expr active;
};

/// Whether a buffer has one element at every size.
bool has_one_element(const graph::Subgraph& subgraph, graph::ValueId id);

class ResultWriter {
 public:
  /// Throws like `Epilogue`.
  ResultWriter(graph::Subgraph subgraph, const target::Chip& chip);

  /// Writes `columns` columns from `first_column` on. `sums` gives a vector of int32 or float32.
  void write(ir::Builder& code, const ir::Range& rows, const ir::Expr& first_column,
             const ir::Expr& columns,
             const std::function<ir::Expr(const ResultVector&)>& sums) const;
  /// Loads the matching lanes of an input that broadcasts to the result, as float32.
  [[nodiscard]] ir::Expr load(ir::Builder& code, graph::ValueId id, const ResultVector& at) const;
  /// Prefetches one row of a block, in the result and in the operands that are as large.
  void prefetch(ir::Builder& code, const ir::Expr& row, const ir::Expr& first_column,
                std::int64_t columns) const;

 private:
  class Block;

  [[nodiscard]] ir::Expr pointer(ir::Builder& code, graph::ValueId id, const ir::Expr& row,
                                 const ir::Expr& column) const;
  [[nodiscard]] ir::Expr column_stride(graph::ValueId id) const;
  [[nodiscard]] FlatAxes row_axes(graph::ValueId id) const;
  /// The epilogue's operands, and the result.
  [[nodiscard]] std::vector<graph::ValueId> buffers() const;

  graph::Subgraph subgraph_;
  Epilogue epilogue_;
  bool is_x86_;
  graph::ValueId result_;
  std::size_t column_axis_;
};

}  // namespace aoe::compiler::cpu::integer
