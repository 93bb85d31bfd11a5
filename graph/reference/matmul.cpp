// Matrix products. They are most of the reference's time, and so of a run's first seconds. A
// library would be compiled for the oldest chip, so this chooses its vector width at run time.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "graph/reference/array.h"
#include "graph/reference/parallel.h"

namespace aoe::graph::exact {
namespace {

/// The most rows, columns and terms in a block. Two packed blocks fit in L2.
constexpr std::int64_t kProductBlock = 192;

/// Some rows of A, or some columns of B.
struct Lines {
  const double* data;
  std::int64_t count;
  std::int64_t stride;
  std::int64_t term_stride;

  [[nodiscard]] Lines block(std::int64_t first) const {
    return {data + first * stride, std::min(kProductBlock, count - first), stride, term_stride};
  }
};

/// Copies `terms` terms from `first` on, as [line / width][term][line % width], padded with zeros.
void pack(const Lines& lines, std::int64_t first, std::int64_t terms, std::int64_t width,
          std::vector<double>& packed) {
  packed.assign((lines.count + width - 1) / width * width * terms, 0);
  for (std::int64_t line = 0; line < lines.count; line += width) {
    const std::int64_t count = std::min(width, lines.count - line);
    for (std::int64_t k = 0; k < terms; ++k) {
      const double* from = lines.data + line * lines.stride + (first + k) * lines.term_stride;
      double* to = &packed[line * terms + k * width];
      for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * lines.stride];
    }
  }
}

struct ProductBlock {
  Lines rows;
  Lines columns;
  std::int64_t depth;
  double* result;
  std::int64_t result_stride;
};

/// Works in register tiles of 6 rows and 2 vectors. It is inlined so that it gets its caller's
/// instruction set.
template <class Vector>
[[gnu::always_inline]] inline void add_block_with(const ProductBlock& block) {
  constexpr std::int64_t kRows = 6;
  constexpr std::int64_t kLanes = sizeof(Vector) / sizeof(double);
  constexpr std::int64_t kWidth = 2 * kLanes;
  static thread_local std::vector<double> a;
  static thread_local std::vector<double> b;
  for (std::int64_t first = 0; first < block.depth; first += kProductBlock) {
    const std::int64_t terms = std::min(kProductBlock, block.depth - first);
    pack(block.rows, first, terms, kRows, a);
    pack(block.columns, first, terms, kWidth, b);
    for (std::int64_t column = 0; column < block.columns.count; column += kWidth) {
      for (std::int64_t row = 0; row < block.rows.count; row += kRows) {
        const double* left = &a[row * terms];
        const double* right = &b[column * terms];
        std::array<std::array<Vector, 2>, kRows> sums{};
        for (std::int64_t k = 0; k < terms; ++k, left += kRows, right += kWidth) {
          Vector low{};
          Vector high{};
          std::memcpy(&low, right, sizeof low);
          std::memcpy(&high, right + kLanes, sizeof high);
#pragma GCC unroll 6
          for (std::int64_t i = 0; i < kRows; ++i) {
            sums[i][0] += left[i] * low;
            sums[i][1] += left[i] * high;
          }
        }
        std::array<double, kRows * kWidth> tile{};
        std::memcpy(tile.data(), &sums, sizeof sums);
        const std::int64_t width = std::min(kWidth, block.columns.count - column);
        for (std::int64_t i = 0; i < std::min(kRows, block.rows.count - row); ++i) {
          double* to = block.result + (row + i) * block.result_stride + column;
          for (std::int64_t j = 0; j < width; ++j) to[j] += tile[i * kWidth + j];
        }
      }
    }
  }
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] void add_block_avx512(const ProductBlock& block) {
  add_block_with<double __attribute__((vector_size(64)))>(block);
}
[[gnu::target("avx2,fma")]] void add_block_avx2(const ProductBlock& block) {
  add_block_with<double __attribute__((vector_size(32)))>(block);
}
#endif

void add_block(const ProductBlock& block) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return add_block_avx512(block);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return add_block_avx2(block);
#endif
  add_block_with<double __attribute__((vector_size(16)))>(block);
}

}  // namespace

void multiply_add(const Matrix& a, const Matrix& b, double* result) {
  const auto lines = [](const Matrix& matrix, bool stored_rows) {
    return stored_rows ? Lines{matrix.data, matrix.rows, matrix.columns, 1}
                       : Lines{matrix.data, matrix.columns, 1, matrix.columns};
  };
  const Lines rows = lines(a, !a.transposed);
  const Lines columns = lines(b, b.transposed);
  const std::int64_t depth = a.transposed ? a.rows : a.columns;
  const std::int64_t down = (rows.count + kProductBlock - 1) / kProductBlock;
  const std::int64_t across = (columns.count + kProductBlock - 1) / kProductBlock;
  const std::int64_t results =
      std::min(kProductBlock, rows.count) * std::min(kProductBlock, columns.count);
  for_each_part(down * across, {static_cast<double>(results * depth)}, [&](std::int64_t part) {
    const std::int64_t row = part / across * kProductBlock;
    const std::int64_t column = part % across * kProductBlock;
    add_block({rows.block(row), columns.block(column), depth, result + row * columns.count + column,
               columns.count});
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
