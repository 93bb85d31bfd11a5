// A `dequantize_matmul` subgraph, as its kernels see it.
#pragma once

#include <cstdint>

#include "compiler/cpu/epilogue.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::narrow {

struct Buffer {
  graph::ValueId id = 0;
  graph::TensorType type;  ///< Always a matrix.

  [[nodiscard]] ir::Expr at(const ir::Builder& code, const ir::Expr& row,
                            const ir::Expr& column) const {
    return code.argument(id) + (row * type.strides[0] + column * type.strides[1]);
  }
};

struct NarrowProduct {
  /// Throws like `Epilogue`.
  explicit NarrowProduct(const graph::Subgraph& subgraph);

  Epilogue epilogue;
  Buffer activations;
  Buffer weights;
  Buffer scales;
  Buffer zero_points;
  Buffer result;
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  std::int64_t bits = 0;
  std::int64_t block = 0;
  /// The terms that are stored and scaled together: a block, or an equal part of a long one.
  std::int64_t group = 0;
  /// Whether the weights, the scales and the zero points are all constant.
  bool is_constant = false;

  [[nodiscard]] std::int64_t groups() const { return ir::ceil_div(depth, group); }
};

}  // namespace aoe::compiler::cpu::narrow
