// An integer matmul or convolution as matrix products of an image's windows with weights. A matmul
// is a 1×1 convolution, of one single-pixel image for each of its rows.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/analysis/window.h"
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
  /// The number of terms in each sum.
  [[nodiscard]] std::int64_t terms() const { return vertical.taps * horizontal.taps * channels; }
  /// What packing subtracts from each weight, so that it is an int8 with the same number of bits.
  [[nodiscard]] std::int64_t weight_shift() const;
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

  /// The number of weight matrices: a convolution's groups, or a matmul's batch.
  std::int64_t matrices = 1;
  /// If set, each matrix has its own channels and columns. Otherwise it has its own rows.
  bool grouped = false;
  // The sizes of one matrix's product.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t channels = 0;

  analysis::WindowAxis vertical{1, 1, 1, 1, 1, 0};
  analysis::WindowAxis horizontal{1, 1, 1, 1, 1, 0};
  graph::Dims image_counts;  ///< The axes that count through the images.
  graph::Dims image_strides;
  /// The strides of an image's channels, rows and columns.
  graph::Dims pixel_strides{0, 0, 0};
  FlatAxes matrix_axes;  ///< From a matrix's number to its first weight.
  /// The strides of the weights' columns, channels, tap rows and tap columns.
  graph::Dims weight_strides{0, 0, 0, 0};
};

/// The order of a sum's terms for one micro-kernel. They come in runs that are contiguous in the
/// image. Zero weights fill each run up to whole passes of the register tile.
struct DepthLayout {
  DepthLayout(const IntegerProduct& product, const MicroKernel& kernel);

  [[nodiscard]] std::int64_t steps() const { return runs * run_steps; }

  /// Whether one run covers a whole row of the window, and not only one pixel.
  bool merges_columns = false;
  std::int64_t runs = 0;
  std::int64_t run_terms = 0;  ///< Without the filling.
  std::int64_t run_steps = 0;
};

}  // namespace aoe::compiler::cpu::integer
