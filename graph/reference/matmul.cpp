// Matrix products: the only file of the reference that needs Eigen.
#include <Eigen/Core>

#include "graph/reference/array.h"
#include "graph/reference/parallel.h"

namespace aoe::graph::exact {
namespace {

using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Copies a transposed matrix into `space`, so that one instance of Eigen's product is compiled.
Eigen::Map<const RowMajor> view(const Matrix& matrix, RowMajor& space) {
  const Eigen::Map<const RowMajor> stored(matrix.data, matrix.rows, matrix.columns);
  if (!matrix.transposed) return stored;
  constexpr Eigen::Index kStrip = 8;
  space.resize(matrix.columns, matrix.rows);
  for (Eigen::Index row = 0; row < matrix.rows; row += kStrip) {
    const Eigen::Index count = std::min(kStrip, matrix.rows - row);
    space.middleCols(row, count) = stored.middleRows(row, count).transpose();
  }
  return {space.data(), space.rows(), space.cols()};
}

}  // namespace

void multiply_add(const Matrix& a, const Matrix& b, double* result) {
  RowMajor a_space;
  RowMajor b_space;
  const auto left = view(a, a_space);
  const auto right = view(b, b_space);
  Eigen::Map<RowMajor> product(result, left.rows(), right.cols());
  constexpr Eigen::Index kTile = 256;
  const Eigen::Index down = (product.rows() + kTile - 1) / kTile;
  const Eigen::Index across = (product.cols() + kTile - 1) / kTile;
  const Eigen::Index tile = std::min(kTile, product.rows()) * std::min(kTile, product.cols());
  const PartCost cost{static_cast<double>(tile * left.cols())};
  for_each_part(down * across, cost, [&](std::int64_t part) {
    const Eigen::Index row = part / across * kTile;
    const Eigen::Index column = part % across * kTile;
    const Eigen::Index rows = std::min(kTile, product.rows() - row);
    const Eigen::Index columns = std::min(kTile, product.cols() - column);
    product.block(row, column, rows, columns).noalias() +=
        left.middleRows(row, rows) * right.middleCols(column, columns);
  });
}

Array matmul(const Array& a, const Array& b, const Dims& shape) {
  Array result = zeros(shape);
  if (result.values.empty()) return result;
  const std::int64_t m = shape[shape.size() - 2];
  const std::int64_t n = shape.back();
  const std::int64_t k = a.shape.back();
  const auto batch = [](const Dims& dims) { return Dims(dims.begin(), dims.end() - 2); };
  const std::int64_t count = std::ssize(result.values) / (m * n);
  const auto positions_in = [&](const Array& operand) {
    Dims positions(count);
    Walker::broadcasting(batch(operand.shape), batch(shape))
        .walk(count, [&](std::int64_t i, std::int64_t at) { positions[i] = at; });
    return positions;
  };
  const Dims in_a = positions_in(a);
  const Dims in_b = positions_in(b);
  for_each_part(count, {static_cast<double>(m * n * k)}, [&](std::int64_t i) {
    multiply_add({a.values.data() + in_a[i] * m * k, m, k},
                 {b.values.data() + in_b[i] * k * n, k, n}, &result.values[i * m * n]);
  });
  return result;
}

}  // namespace aoe::graph::exact
