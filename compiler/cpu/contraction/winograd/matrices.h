// The one-dimensional transforms of Winograd's F(m, 3), derived from its interpolation points.
//
// With D, F and R for the data, filter and result matrices, each of m + 2 rows:
//   convolution      y  = Rᵀ [(F w) ⊙ (D x)]
//   weight gradient  dw = Fᵀ [(R dy) ⊙ (D x)]
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::contraction {

/// It has a row for each interpolation point: 0, then pairs ±p, then infinity.
using TransformMatrix = std::vector<std::vector<double>>;

struct WinogradMatrices {
  TransformMatrix data;
  TransformMatrix filter;
  TransformMatrix result;
};

/// `m` must be 2 or 4.
WinogradMatrices winograd_matrices(std::int64_t m);

/// `matrix` · `values`
std::vector<ir::Expr> to_points(ir::Builder& code, const TransformMatrix& matrix,
                                const std::vector<ir::Expr>& values);
/// `matrix`ᵀ · `points`
std::vector<ir::Expr> from_points(ir::Builder& code, const TransformMatrix& matrix,
                                  std::vector<ir::Expr> points);

}  // namespace aoe::compiler::cpu::contraction
