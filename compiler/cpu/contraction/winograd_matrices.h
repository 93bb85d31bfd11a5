// The one-dimensional transforms of Winograd's F(m, 3), derived from its interpolation points.
//
// With D, F and R for the data, filter and result matrices, each of m + 2 rows:
//   convolution      y  = Rᵀ [(F w) ⊙ (D x)]
//   weight gradient  dw = Fᵀ [(R dy) ⊙ (D x)]
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::kernels {

/// A row for each point: 0, then pairs ±p, then infinity.
using Matrix = std::vector<std::vector<double>>;

struct WinogradMatrices {
  Matrix data;
  Matrix filter;
  Matrix result;
};

/// For m = 2 or 4.
WinogradMatrices winograd_matrices(std::int64_t m);

/// `matrix` · `values`
std::vector<ir::Expr> to_points(ir::Builder& code, const Matrix& matrix,
                                const std::vector<ir::Expr>& values);
/// `matrix`ᵀ · `points`
std::vector<ir::Expr> from_points(ir::Builder& code, const Matrix& matrix,
                                  std::vector<ir::Expr> points);

}  // namespace aoe::kernels
