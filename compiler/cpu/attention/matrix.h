// The operands and results of attention, one head at a time.
#pragma once

#include <cstdint>

#include "compiler/cpu/attention/layer.h"

namespace aoe::compiler::cpu::attention {

/// A matrix that has a row for each token.
struct Matrix {
  ir::Expr data;
  std::int64_t width = 0;
  ir::Expr row_stride;
  ir::Expr column_stride;

  [[nodiscard]] Matrix from(const ir::Expr& row) const {
    return {data + row * row_stride, width, row_stride, column_stride};
  }
};

/// The part of a tensor that serves one head of q. The tensor's first two axes are the batch and
/// the head. The logsumexp becomes a matrix with a column for each of its terms.
Matrix head_of(ir::Builder& code, const AttentionLayer& layer, graph::ValueId id,
               const ir::Expr& head);
/// False for a result of the operator that is not an output of the subgraph.
bool is_buffer(const AttentionLayer& layer, graph::ValueId id);
ir::Expr scale_of(const ir::Builder& code, const AttentionLayer& layer);
/// An input that is a scalar, or a tensor of rank 0.
ir::Expr number_of(const ir::Builder& code, graph::ValueId id);

void copy_rows(ir::Builder& code, const Matrix& to, const Matrix& from, const ir::Expr& rows);
/// What weights of zero make of a column: zero, or NaN if any of its values is not finite.
ir::Expr column_times_zero(ir::Builder& code, const Matrix& matrix, const ir::Expr& column,
                           const ir::Expr& rows);

}  // namespace aoe::compiler::cpu::attention
