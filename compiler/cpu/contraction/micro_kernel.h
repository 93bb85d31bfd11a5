// The register-tiled batch-reduce micro-kernel at the heart of every contraction.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "compiler/cpu/contraction/wish_list.h"
#include "compiler/ir/builder.h"
#include "target/chip.h"

namespace aoe::kernels {

/// One loop of the reduction, and how far each of its steps moves in the two operands.
struct DepthLoop {
  ir::Expr count;
  ir::Expr a_stride;
  ir::Expr b_stride;
};

/// Memory that a later tile will need. It is fetched into L2 a few lines per step of the
/// reduction, while the multiply-adds leave the memory system idle.
struct Lookahead {
  ir::Expr pointer;
  std::int64_t floats_per_step = 0;
};

/// sums[i][j] = Σ over the depth of rows[i][a] · columns[j][b], where a row gives one float and a
/// column gives a vector.
struct Tile {
  std::vector<ir::Expr> rows;     ///< Pointers into A.
  std::vector<ir::Expr> columns;  ///< Pointers into B.
  std::vector<ir::Expr> active;   ///< The lanes to read of each column. Empty: all.
  std::int64_t lane_stride = 1;
  std::vector<DepthLoop> depth;  ///< Outermost first.
  /// Both operands give vectors along the innermost depth loop, whose strides are 1. Each sum then
  /// has its total in every lane.
  bool dot = false;
  bool pairs = false;  ///< Each float of the operands is two bfloat16.
  std::int64_t unroll = 1;
  std::vector<Lookahead> lookahead;
  const WishList* wishes = nullptr;
  /// If set, it gives the rows for each run of the innermost loop, from the outer loops' indices.
  std::function<std::vector<ir::Expr>(const std::vector<ir::Expr>&)> rows_at;
};

using Sums = std::vector<std::vector<ir::Expr>>;

Sums emit_tile(ir::Builder& code, const Tile& tile);
/// Emits the tile and stores its sums as whole vectors in rows `row_stride` apart. If `adding`
/// holds, they are added to what is there.
void accumulate_tile(ir::Builder& code, const Tile& tile, const ir::Expr& result,
                     std::int64_t row_stride, const ir::Expr& adding);

/// Whether a tile's sums and the operands in flight fit in registers.
bool tile_fits(const target::Chip& chip, std::int64_t rows, std::int64_t vectors);
/// The cycles that one step of the reduction takes, with operands in L1.
double tile_cycles(const target::Chip& chip, std::int64_t rows, std::int64_t vectors);
/// Likewise for a grid of `rows` × `vectors`, cut into tiles with smaller ones at its edges.
double grid_cycles(const target::Chip& chip, std::int64_t rows, std::int64_t vectors,
                   std::int64_t tile_rows, std::int64_t tile_vectors);

/// Covers `count` indices with tiles of `size`: `body(tile number, its size)`. The count is one of
/// `counts`; each remainder that those leave gets code of its own.
void for_tiles(ir::Builder& code, const std::string& name, const ir::Expr& count,
               const std::vector<std::int64_t>& counts, std::int64_t size,
               const std::function<void(const ir::Expr&, std::int64_t)>& body);

}  // namespace aoe::kernels
