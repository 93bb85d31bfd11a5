// The innermost loops of every contraction, which sum a tile of results in registers.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "compiler/cpu/micro_kernel/prefetch_queue.h"
#include "compiler/cpu/micro_kernel/table.h"
#include "compiler/ir/builder.h"
#include "target/chip.h"

namespace aoe::compiler::cpu {

/// One loop of the reduction, and how far each of its steps moves in the two operands.
struct DepthLoop {
  ir::Expr count;
  ir::Expr a_stride;
  ir::Expr b_stride;
};

/// Memory that a later tile will read. Each step of the reduction prefetches a little of it into
/// L2, while the multiply-adds leave the memory system idle.
struct Lookahead {
  ir::Expr pointer;
  std::int64_t floats_per_step = 0;
  /// If set, it is the rate at run time, and `floats_per_step` is its upper bound.
  std::optional<ir::Expr> rate;
};

/// A panel of `steps` × `step_floats` is used by `uses` tiles. Returns the part of the panel at
/// `next` that tile number `use` should prefetch.
Lookahead share_of_next(ir::Builder& code, const ir::Expr& next, std::int64_t step_floats,
                        std::int64_t steps, const ir::Expr& use, const ir::Expr& uses);

using Sums = std::vector<std::vector<ir::Expr>>;

/// The row pointers for one run of a tile's innermost loop.
struct RunRows {
  std::vector<ir::Expr> pointers;
  ir::Expr needed = 1;  ///< If it is false, the run is skipped.
};

/// sums[i][j] = Σ over the depth of rows[i][a] · columns[j][b]. Each step broadcasts one float of
/// each row, and loads one vector of each column.
struct RegisterTile {
  std::vector<ir::Expr> rows;     ///< Pointers into A.
  std::vector<ir::Expr> columns;  ///< Pointers into B.
  std::vector<ir::Expr> active;   ///< The lanes to read of each column; all if empty.
  std::int64_t lane_stride = 1;
  std::vector<DepthLoop> depth;  ///< Outermost first.
  /// If set, both operands are loaded as vectors along the innermost depth loop, whose strides must
  /// be 1. Each sum ends with its total in every lane.
  bool dot = false;
  /// If set, two of every three steps are summed as Winograd's inner product, which leaves the
  /// corrections to the caller. See `inner_product.h`.
  bool inner_product = false;
  ir::Expr needed = 1;  ///< If it is false, the sums keep their initial values.
  /// If it adds several terms at once, the operands point to lanes that hold that many.
  const MicroKernel* micro_kernel = &float32_micro_kernel();
  std::int64_t unroll = 1;
  std::vector<Lookahead> lookahead;
  const PrefetchQueue* queue = nullptr;
  /// If set, it computes the row pointers for each run of the innermost loop from the outer loops'
  /// indices.
  std::function<RunRows(const std::vector<ir::Expr>&)> rows_at;
  std::vector<ir::Expr> initial;  ///< What the sums of each column start from; zero if empty.
  /// If set, it is emitted after every `unroll` steps, which must divide the innermost loop.
  std::function<void(const Sums&)> after_pass;
};

Sums emit_tile(ir::Builder& code, const RegisterTile& tile);
/// Emits the tile and stores its sums as whole vectors, in rows that are `row_stride` apart. If
/// `adding` is true, it adds them to what is there.
void accumulate_tile(ir::Builder& code, const RegisterTile& tile, const ir::Expr& result,
                     std::int64_t row_stride, const ir::Expr& adding);

/// Whether a tile's sums and the operands in flight fit in registers.
bool tile_fits(const target::Chip& chip, std::int64_t rows, std::int64_t vectors);
/// The cycles that one step of the reduction takes, with operands in L1.
double tile_cycles(const target::Chip& chip, std::int64_t rows, std::int64_t vectors,
                   const MicroKernel& kernel = float32_micro_kernel());
/// Adds up `cost(height, width)` over a grid of `rows` × `vectors` that is cut into tiles, with
/// smaller or empty ones at its edges.
template <class Cost>
double sum_over_tiles(std::int64_t rows, std::int64_t vectors, std::int64_t tile_rows,
                      std::int64_t tile_vectors, const Cost& cost) {
  const auto strip = [&](std::int64_t height) {
    const std::int64_t whole = vectors / tile_vectors;
    return static_cast<double>(whole) * cost(height, tile_vectors) +
           cost(height, vectors % tile_vectors);
  };
  const std::int64_t whole = rows / tile_rows;
  return static_cast<double>(whole) * strip(tile_rows) + strip(rows % tile_rows);
}
/// The sum of `tile_cycles` over such a grid.
double grid_cycles(const target::Chip& chip, std::int64_t rows, std::int64_t vectors,
                   std::int64_t tile_rows, std::int64_t tile_vectors,
                   const MicroKernel& kernel = float32_micro_kernel());

/// Covers `count` indices with tiles of `size`, and calls `body(tile number, tile size)` for each.
/// `counts` lists the values that `count` may have, and each possible remainder gets its own code.
void for_tiles(ir::Builder& code, const std::string& name, const ir::Expr& count,
               const std::vector<std::int64_t>& counts, std::int64_t size,
               const std::function<void(const ir::Expr&, std::int64_t)>& body);

}  // namespace aoe::compiler::cpu
