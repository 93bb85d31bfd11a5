// Internals of the reference: row-major float64 arrays, and the operators on them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "graph/formula.h"
#include "graph/graph.h"
#include "graph/reference/reference.h"

namespace aoe::graph::exact {

/// `noise` is tracked only in arrays up to this size. The norm of a larger one is never small by
/// chance.
inline constexpr std::int64_t kMaxTracked = 4096;

struct Array {
  Dims shape;
  std::vector<double> values;
  /// For each value, the magnitude that its float32 rounding error is proportional to. After a
  /// cancellation it exceeds the value. If this is empty, it is the value's own magnitude.
  std::vector<double> noise;
  /// The exact values of an int64 array. If this is empty, `values` are exact.
  Dims integers;

  [[nodiscard]] std::int64_t integer(std::int64_t at) const;
};

Array zeros(const Dims& shape);
Array from_integers(const Dims& shape, Dims integers, DType dtype);
/// Converts a float32 result to an integer or a bool, without wrapping it to the dtype's width.
std::int64_t integer_of(double value, DType dtype);
/// Rounds or wraps a float32 result as storing it in a tensor of that dtype would.
void convert(Array& array, DType dtype);
double root_mean_square(const Array& array);

/// Visits the offsets of a strided tensor in row-major order.
class Walker {
 public:
  Walker(const Dims& shape, const Dims& strides);
  /// Walks a row-major array of shape `from`, broadcast to `to`.
  static Walker broadcasting(const Dims& from, const Dims& to);

  /// Calls `visit(i, offset)` for the next `count` elements, with `i` from 0.
  template <typename Visit>
  void walk(std::int64_t count, Visit visit) {
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t run = std::min(count - done, shape_.back() - index_.back());
      const std::int64_t first = offset_;
      const std::int64_t step = strides_.back();
      for (std::int64_t i = 0; i < run; ++i) visit(done + i, first + i * step);
      done += run;
      advance(run);
    }
  }
  /// Passes over the next `count` elements at once.
  void skip(std::int64_t count);

 private:
  void advance(std::int64_t run);

  Dims shape_{1};
  Dims strides_{0};
  Dims index_;
  std::int64_t offset_ = 0;
};

Array read(const TensorType& type, const void* buffer);
void write(const Array& array, const TensorType& type, void* buffer);
/// The address of each of the subgraph's inputs.
std::vector<const void*> addresses(const Subgraph& subgraph, const Inputs& inputs);
/// Loads an input or a constant of the graph.
Array leaf(const Graph& graph, std::span<const void* const> inputs, ValueId id);

using Operands = std::vector<const Array*>;

double apply(Primitive primitive, double a, double b, double c);
/// `result` may be one of the operands, if that has the result's shape.
void pointwise(const Formula& formula, const Operands& operands, Array& result);
/// A view or a concat.
Array rearrange(const Node& node, const Operands& operands, const Dims& shape);
Array iota(std::int64_t axis, const Dims& shape);
Array reduce(const Node& node, const Array& x, const Dims& shape);

/// For a result that is not a float. `integers` says which operands are read as integers.
Array integer_pointwise(const Formula& formula, const Operands& operands,
                        const std::vector<bool>& integers, const TensorType& result);
/// Its scale and its quotient are float32, whose last bits decide the ties. With a computed scale
/// those are common: a symmetric range puts the zero point of dynamic quantisation on one.
Array quantize(const Graph& graph, const Node& node, const Operands& operands);
Array integer_reduce(const Node& node, const Array& x, const TensorType& result);
Array take(std::int64_t axis, const Array& x, const Array& indices, const Dims& shape);
Array argmax(const Node& node, const Array& x, const Dims& shape);
Array cumsum(std::int64_t axis, const Array& x, DType dtype, bool of_integers);

Array uniform(std::int64_t seed, const Dims& shape);

/// A row-major matrix within an array.
struct Matrix {
  const double* data;
  std::int64_t rows;
  std::int64_t columns;
  bool transposed = false;  ///< Whether to use the transpose of the stored matrix.
};
/// Adds a × b to the row-major `result`.
void multiply_add(const Matrix& a, const Matrix& b, double* result);

/// The results of any node but a pointwise operator, a constant or an opaque node. Integer results
/// are exact, and float sums are not yet rounded to their dtype.
std::vector<Array> compute(const Graph& graph, const Node& node, const Operands& operands);

Array matmul(const Array& a, const Array& b, const Dims& shape);
/// Convolution and its gradients.
Array convolve(const Graph& graph, const Node& node, const Operands& operands);
/// `integer_matmul` and `integer_conv`.
Array integer_product(const Graph& graph, const Node& node, const Operands& operands);
/// The weights that `dequantize_matmul` multiplies by.
Array dequantize_blocks(const Node& node, const Operands& operands);
/// Pooling and its gradients.
std::vector<Array> pool(const Graph& graph, const Node& node, const Operands& operands);
/// Resampling and its gradient.
Array resample(const Graph& graph, const Node& node, const Array& operand);
/// LSTMs, GRUs and their gradients.
std::vector<Array> recur(const Node& node, const Operands& operands);
Array embed(const Node& node, const Operands& operands, const Dims& shape);
std::vector<Array> attention(const Node& node, const Operands& operands);
std::vector<Array> attention_grad(const Node& node, const Operands& operands);

}  // namespace aoe::graph::exact
