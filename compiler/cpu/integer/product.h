// An integer matmul or convolution as matrix products of an image's windows with weights. A matmul
// is a 1×1 convolution, of one single-pixel image for each of its rows.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/cpu/integer/image_axis.h"
#include "compiler/cpu/integer/result_writer.h"
#include "compiler/cpu/micro_kernel/table.h"

namespace aoe::compiler::cpu::integer {

struct IntegerProduct {
  /// Throws `std::invalid_argument` if the family does not support the subgraph.
  IntegerProduct(graph::Subgraph whole, const target::Chip& chip);

  [[nodiscard]] graph::DType dtype(graph::ValueId id) const { return subgraph.type(id).dtype; }
  [[nodiscard]] bool is_constant(graph::ValueId id) const {
    return subgraph.values[id].role == graph::Role::Constant;
  }
  /// The typical number of terms in each sum.
  [[nodiscard]] std::int64_t terms() const { return vertical.taps * horizontal.taps * channels; }
  /// What packing subtracts from each weight, so that it is an int8 with the same number of bits.
  [[nodiscard]] std::int64_t weight_shift() const;
  [[nodiscard]] ir::Expr images() const;
  /// Whether the packed weights have a zero point, which multiplies the sum of each row of A.
  [[nodiscard]] bool needs_row_sums() const { return weight_zero || weight_shift() != 0; }

  graph::Subgraph subgraph;
  ResultWriter writer;
  graph::ValueId image = 0;
  graph::ValueId weights = 0;
  graph::ValueId image_zero = 0;
  std::optional<graph::ValueId> weight_zero;
  std::int64_t weight_bits = 8;
  bool few_outliers = false;  ///< Whether few weights need all 8 bits.

  /// If set, each matrix has its own channels and columns. Otherwise it has its own rows.
  bool grouped = false;
  /// The number of weight matrices, which are a convolution's groups or a matmul's batch, and the
  /// sizes of one matrix's product.
  struct {
    ir::Expr matrices = 1;
    ir::Expr rows;
    ir::Expr columns;
    ir::Expr channels;
  } extents;
  // The same, as the numbers that tilings are chosen for.
  std::int64_t matrices = 1;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t channels = 0;

  ImageAxis vertical;
  ImageAxis horizontal;
  std::vector<ir::Expr> image_counts;  ///< The axes that count through the images.
  std::vector<ir::Expr> image_strides;
  /// The strides of an image's channels, rows and columns.
  std::vector<ir::Expr> pixel_strides{0, 0, 0};
  FlatAxes matrix_axes;  ///< From a matrix's number to its first weight.
  /// The strides of the weights' columns, channels, tap rows and tap columns.
  std::vector<ir::Expr> weight_strides{0, 0, 0, 0};

 private:
  void describe_convolution(const graph::Node& node);
  void describe_matmul();
};

/// The order of a sum's terms for one micro-kernel. They come in runs that are contiguous in the
/// image. Zero weights fill each run up to whole passes of the register tile.
struct DepthLayout {
  DepthLayout(const IntegerProduct& product, const MicroKernel& kernel);

  [[nodiscard]] ir::Expr steps() const { return run_steps * runs; }

  /// Whether one run covers a whole row of the window, and not only one pixel.
  bool merges_columns = false;
  std::int64_t runs = 0;
  ir::Expr run_terms;  ///< Without the filling.
  ir::Expr run_steps;
  std::int64_t typical_steps = 0;
};

}  // namespace aoe::compiler::cpu::integer
