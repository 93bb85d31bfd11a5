#include "compiler/cpu/contraction/winograd/matrices.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;

struct Term {
  double factor;
  Expr value;
};

Expr plus(const Expr& sum, double factor, const Expr& value) {
  if (std::abs(factor) == 1) return factor > 0 ? sum + value : sum - value;
  return sum + value * ir::real(factor);
}

/// Starts with a term whose factor is 1, so that each further term is one multiply-add.
Expr sum_of(std::vector<Term> terms) {
  std::erase_if(terms, [](const Term& term) { return term.factor == 0; });
  std::ranges::stable_partition(terms, [](const Term& term) { return term.factor == 1; });
  Expr sum = terms[0].factor == 1 ? terms[0].value : terms[0].value * ir::real(terms[0].factor);
  for (std::size_t i = 1; i < terms.size(); ++i) sum = plus(sum, terms[i].factor, terms[i].value);
  return sum;
}

/// The coefficients of Π (x − root), lowest first, padded to `size`.
std::vector<double> polynomial(const std::vector<double>& roots, std::size_t size) {
  std::vector<double> coefficients(size);
  coefficients[0] = 1;
  for (const double root : roots) {
    for (std::size_t i = size; i-- > 0;) {
      coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - root * coefficients[i];
    }
  }
  return coefficients;
}

std::vector<double> powers(double base, std::size_t count, double scale) {
  std::vector<double> row(count, scale);
  for (std::size_t i = 1; i < count; ++i) row[i] = row[i - 1] * base;
  return row;
}

/// All but the last of `count` interpolation points. Points above and below 1 give far better
/// conditioned matrices than the usual ±1 and ±2. With fused multiply-adds they cost no more.
std::vector<double> finite_points(std::size_t count) {
  if (count == 4) return {0, 1, -1};
  if (count == 6) return {0, 0.625, -0.625, 1.5, -1.5};
  if (count == 7) return {0.25, -0.25, 0.875, -0.875, 2, -2};
  return {0, 0.5, -0.5, 1, -1, 2, -2};
}

/// The row of the first pair of points, which is also the number of rows for the point 0.
std::size_t first_pair(const TransformMatrix& matrix) { return 1 - matrix.size() % 2; }

}  // namespace

WinogradMatrices winograd_matrices(std::int64_t m, std::int64_t r) {
  const auto outputs = static_cast<std::size_t>(m);
  const auto taps = static_cast<std::size_t>(r);
  const std::size_t count = outputs + taps - 1;
  const std::vector<double> points = finite_points(count);
  WinogradMatrices matrices;
  for (const double point : points) {
    std::vector<double> others = points;
    std::erase(others, point);
    double weight = 1;
    for (const double other : others) weight *= point - other;
    // Without the point 0, the rows of ±p would differ in the sign of their even columns.
    const double sign = count % 2 != 0 && point < 0 ? -1 : 1;
    for (double& coefficient : matrices.data.emplace_back(polynomial(others, count)))
      coefficient *= sign;
    matrices.filter.push_back(powers(point, taps, sign / weight));
    matrices.result.push_back(powers(point, outputs, 1));
  }
  matrices.data.push_back(polynomial(points, count));
  matrices.filter.emplace_back(taps).back() = 1;
  matrices.result.emplace_back(outputs).back() = 1;
  return matrices;
}

std::vector<Expr> to_points(ir::Builder& code, const TransformMatrix& matrix,
                            const std::vector<Expr>& values) {
  const auto terms = [&](std::size_t row, std::size_t first, std::size_t step, double scale) {
    std::vector<Term> result;
    for (std::size_t i = first; i < values.size(); i += step) {
      result.push_back({matrix[row][i] / scale, values[i]});
    }
    return result;
  };
  std::vector<Expr> points;
  if (first_pair(matrix) > 0) points.push_back(sum_of(terms(0, 0, 1, 1)));
  // The rows of ±p differ only in the sign of their odd columns.
  for (std::size_t row = first_pair(matrix); row + 1 < matrix.size(); row += 2) {
    const double scale = matrix[row][1];
    const Expr even = code.let("even", sum_of(terms(row, 0, 2, 1)));
    const Expr odd = code.let("odd", sum_of(terms(row, 1, 2, scale)));
    points.push_back(plus(even, scale, odd));
    points.push_back(plus(even, -scale, odd));
  }
  points.push_back(sum_of(terms(matrix.size() - 1, 0, 1, 1)));
  return points;
}

std::vector<Expr> from_points(ir::Builder& code, const TransformMatrix& matrix,
                              std::vector<Expr> points) {
  const std::size_t last = matrix.size() - 1;
  for (std::size_t row = first_pair(matrix); row < last; row += 2) {
    const Expr even = code.let("even", points[row] + points[row + 1]);
    points[row + 1] = code.let("odd", points[row] - points[row + 1]);
    points[row] = even;
  }
  std::vector<Expr> values;
  for (std::size_t column = 0; column < matrix[0].size(); ++column) {
    std::vector<Term> terms{{first_pair(matrix) > 0 ? matrix[0][column] : 0, points[0]},
                            {matrix[last][column], points[last]}};
    for (std::size_t row = first_pair(matrix); row < last; row += 2) {
      terms.push_back({matrix[row][column], points[row + column % 2]});
    }
    values.push_back(sum_of(std::move(terms)));
  }
  return values;
}

}  // namespace aoe::compiler::cpu::contraction
