// The one-dimensional transforms of Winograd's F(m, r), derived from its interpolation points.
//
// With D, F and R for the data, filter and result matrices, each of m + r − 1 rows:
//   convolution      y  = Rᵀ [(F w) ⊙ (D x)]
//   weight gradient  dw = Fᵀ [(R dy) ⊙ (D x)]
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::contraction {

/// It has a row for each interpolation point: 0 if their number is even, then pairs ±p, then
/// infinity.
using TransformMatrix = std::vector<std::vector<double>>;

struct WinogradMatrices {
  TransformMatrix data;
  TransformMatrix filter;
  TransformMatrix result;
};

/// For `m` results of a filter with `r` taps: F(2, 3), F(4, 3), F(4, 4) or F(4, 5).
WinogradMatrices winograd_matrices(std::int64_t m, std::int64_t r);

/// `matrix` · `values`
std::vector<ir::Expr> to_points(ir::Builder& code, const TransformMatrix& matrix,
                                const std::vector<ir::Expr>& values);
/// `matrix`ᵀ · `points`
std::vector<ir::Expr> from_points(ir::Builder& code, const TransformMatrix& matrix,
                                  std::vector<ir::Expr> points);

}  // namespace aoe::compiler::cpu::contraction
