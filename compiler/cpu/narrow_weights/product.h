// A `dequantize_matmul` subgraph, as its kernels see it.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "compiler/cpu/epilogue.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::narrow {

struct Buffer {
  graph::ValueId id = 0;
  graph::TensorType type;
  std::array<ir::Expr, 2> strides;  ///< As a matrix.

  [[nodiscard]] ir::Expr at(const ir::Builder& code, const ir::Expr& row,
                            const ir::Expr& column) const {
    return code.argument(id) + (row * strides[0] + column * strides[1]);
  }
};

struct NarrowProduct {
  /// Throws like `Epilogue`, and if any extent but the rows is open.
  explicit NarrowProduct(const graph::Subgraph& subgraph);

  Epilogue epilogue;
  Buffer activations;
  Buffer weights;
  Buffer scales;
  Buffer zero_points;
  Buffer result;
  std::vector<Buffer> operands;  ///< The epilogue's.
  ir::Expr row_count;
  std::int64_t rows = 0;  ///< The number that tilings are chosen for.
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  std::int64_t bits = 0;
  std::int64_t block = 0;
  /// The terms that are stored and scaled together: a block, or an equal part of a long one.
  std::int64_t group = 0;
  /// Whether the weights, the scales and the zero points are all constant.
  bool is_constant = false;
  bool may_round = false;  ///< Whether the activations may be rounded to 8 bits.

  [[nodiscard]] bool is_open() const { return !row_count.constant(); }
  [[nodiscard]] std::int64_t groups() const { return ir::ceil_div(depth, group); }
};

}  // namespace aoe::compiler::cpu::narrow
