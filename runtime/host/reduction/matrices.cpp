// Determinants, and the products that have no kernel. All compute in float64.
#include <algorithm>
#include <cmath>

#include "runtime/host/implementation.h"

namespace aoe::host {
namespace {

/// Gaussian elimination with partial pivoting. It overwrites the matrix.
double determinant_of(double* matrix, int64_t size) {
  const auto row = [=](int64_t i) { return matrix + i * size; };
  double result = 1;
  for (int64_t k = 0; k < size; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < size; ++i)
      pivot = std::abs(row(i)[k]) > std::abs(row(pivot)[k]) ? i : pivot;
    if (row(pivot)[k] == 0) return 0;
    if (pivot != k) std::swap_ranges(row(k), row(k + 1), row(pivot));
    result *= pivot != k ? -row(k)[k] : row(k)[k];
    for (int64_t i = k + 1; i < size; ++i) {
      const double factor = row(i)[k] / row(k)[k];
      for (int64_t j = k + 1; j < size; ++j) row(i)[j] -= factor * row(k)[j];
    }
  }
  return result;
}

void determinant(const Call& call) {
  Dims shape = call.input(0).shape;
  require(shape.size() >= 2 && shape.back() == shape[shape.size() - 2],
          "its input must hold square matrices");
  const int64_t size = shape.back();
  shape.resize(shape.size() - 2);
  std::vector<double> matrices = call.reals(0);
  std::vector<double> results(product(shape));
  for (int64_t i = 0; i < std::ssize(results); ++i)
    results[i] = determinant_of(matrices.data() + i * size * size, size);
  call.output(real_tensor(results, shape, call.input(0).type));
}

Compute grouped_mat_mul(Node& node) {
  return [transposes = node.flag("transB")](const Call& call) {
    const Value& x = call.input(0, 2);
    const Dims& stack = call.input(1, 3).shape;
    const Dims& choices = call.input(2, 2).shape;
    const int64_t depth = x.shape[1];
    const int64_t columns = stack[transposes ? 1 : 2];
    require(stack[transposes ? 2 : 1] == depth && choices[0] == x.shape[0] &&
                (!call.has(3) || call.input(3).shape == Dims{stack[0], columns}),
            "the shapes of its inputs do not fit together");
    const std::vector<double> rows = call.reals(0);
    const std::vector<double> weights = call.reals(1);
    const std::vector<double> bias = call.has(3) ? call.reals(3) : std::vector<double>{};
    const Dims groups = call.integers(2);
    const Value y = allocate(kDouble, {choices[0], choices[1], columns});
    parallel_for(call.threading, y.elements(), depth, [&](int64_t first, int64_t end) {
      for (int64_t at = first; at < end; ++at) {
        const int64_t group = groups[at / columns];
        const int64_t n = at % columns;
        if (group < 0 || group >= stack[0]) refuse_index(group, stack[0]);
        const double* a = rows.data() + at / columns / choices[1] * depth;
        const double* b = weights.data() + group * depth * columns + n * (transposes ? depth : 1);
        double sum = bias.empty() ? 0 : bias[group * columns + n];
        for (int64_t k = 0; k < depth; ++k) sum += a[k] * b[transposes ? k : k * columns];
        y.as<double>()[at] = sum;
      }
    });
    call.output(cast(y, x.type));
  };
}

}  // namespace

void add_matrix_operators(Implementations& table) {
  table["Det"] = plain<determinant>;
  table["GroupedMatMul"] = grouped_mat_mul;
}

}  // namespace aoe::host
