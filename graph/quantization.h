// Quantised tensors: the ranges of their values, and the nodes that convert to and from them.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace aoe::graph {

/// Both ends are included.
struct IntegerRange {
  std::int64_t least = 0;
  std::int64_t most = 0;

  [[nodiscard]] std::int64_t middle() const { return (least + most + 1) / 2; }
};

/// The values of int8 or uint8 weights of 4, 7 or 8 bits. Seven bits have 129 values, because
/// symmetric quantisers use -64 to 64.
IntegerRange weight_range(DType dtype, std::int64_t bits = 8);
/// The attribute `bits` of a product, which is 8 by default.
std::int64_t weight_bits(const Node& node);
/// Whether the node is `integer_matmul` or `integer_conv`.
bool is_integer_product(const Node& node);
/// Whether the node is a contraction or a pooling whose first operand is int8 or uint8.
bool reads_bytes(const Graph& graph, const Node& node);
/// Whether the node is one of the pointwise operators that take a scale and a zero point.
bool has_zero_point(const Node& node);

/// Whether a scale is positive, and so far from overflow and underflow that a kernel can divide by
/// it through its reciprocal.
bool is_usual_scale(double scale);

/// The operands have the same rank, or rank 0. The result has the dtype of `zero`.
ValueId quantize(Graph& graph, ValueId x, ValueId scale, ValueId zero);
/// The result is float32.
ValueId dequantize(Graph& graph, ValueId bytes, ValueId scale, ValueId zero);

}  // namespace aoe::graph
