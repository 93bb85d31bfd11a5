// The main stage of an integer product. Each task multiplies a block of rows by a block of columns
// over the whole depth, into int32 scratch, and then writes the block's results.
#pragma once

#include "compiler/cpu/integer/product.h"

namespace aoe::compiler::cpu::integer {

struct ProductSchedule {
  std::int64_t instruction = 0;  ///< The position among the family's micro-kernels.
  std::int64_t rows = 1;         ///< The register tile's height.
  std::int64_t vectors = 1;      ///< The register tile's width.
  std::int64_t row_tiles = 1;    ///< The most tiles in a block.
  std::int64_t column_tiles = 1;
  /// If 1, neighbouring tasks have the same columns, so that each thread reads part of the weights.
  /// If 0, they have the same rows.
  std::int64_t share_columns = 0;
  std::int64_t unroll = 1;
  std::int64_t prefetch_weights = 0;
  std::int64_t prefetch_result = 0;
  std::int64_t gather = 0;  ///< On AMX, whether a tile's windows are copied before they are loaded.
};

/// How one axis of the result is cut into blocks of whole tiles, as evenly as possible.
struct Blocks {
  Blocks(std::int64_t units, std::int64_t tile_units, std::int64_t most_tiles);

  std::int64_t extent;
  std::int64_t count;
  std::int64_t size;  ///< The last block may be smaller.

  [[nodiscard]] std::int64_t last_size() const { return extent - (count - 1) * size; }
};

/// The blocks at the typical sizes.
struct ProductBlocks {
  ProductBlocks(const IntegerProduct& product, const ProductSchedule& schedule, std::int64_t lanes)
      : rows(product.rows, schedule.rows, schedule.row_tiles),
        vectors(ir::ceil_div(product.columns, lanes), schedule.vectors, schedule.column_tiles),
        tasks(product.matrices * rows.count * vectors.count) {}

  Blocks rows;
  Blocks vectors;
  std::int64_t tasks;
};

/// Adds all stages of the kernel.
void emit_product(ir::Builder& code, const IntegerProduct& product, const MicroKernel& kernel,
                  const ProductSchedule& schedule, int threads);

}  // namespace aoe::compiler::cpu::integer
