// Winograd's inner product (1968), for chips whose adders work beside their multiply-add units.
//
//   a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁
//
// The sums of a₀a₁ and of b₀b₁ are corrections that belong to one row or to one column, so two
// terms take two additions and one multiply-add. A third, ordinary term then fills all four units:
// three terms in the time of two.
//
// The rounding error is in proportion to |row|·|column| only if the two are of one size. So each is
// first scaled by a power of two, for each block of the depth. It is also in proportion to the
// terms only if the row's significant values meet the column's. Counting them proves that, and any
// other result is summed directly.
#pragma once

#include <cstdint>
#include <functional>

#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu {

/// A packed row is a header of one vector, and then its terms. It takes an odd number of vectors,
/// so that the rows spread over the cache's sets.
std::int64_t packed_row_floats(std::int64_t most_terms, std::int64_t lanes);
/// A packed panel of columns has a header of this many steps before its terms.
inline constexpr std::int64_t kColumnHeaderSteps = 3;

/// Fills `rows` packed rows, which lie `pitch` apart. `source(i)` points to the adjacent terms of
/// row `i`, which may be those of the packed row itself.
void scale_rows(ir::Builder& code, const ir::Expr& packed, std::int64_t pitch, const ir::Expr& rows,
                const ir::Expr& terms, const std::function<ir::Expr(const ir::Expr&)>& source);
/// Scales a panel whose terms are in place, and fills its header.
void scale_columns(ir::Builder& code, const ir::Expr& panel, std::int64_t vectors,
                   const ir::Expr& terms);

struct InnerProductTile {
  ir::Expr rows;  ///< The first packed row.
  std::int64_t pitch = 0;
  ir::Expr columns;  ///< The panel.
  ir::Expr terms;
  /// The size of a whole tile, for which the packed operands have room.
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::vector<ir::Expr> used_rows;  ///< The packed row of each row of sums.
  std::int64_t used_vectors = 0;
  std::vector<Lookahead> lookahead;
  const PrefetchQueue* queue = nullptr;
};

/// Returns the sums of the operands as they were before scaling.
Sums emit_inner_product_tile(ir::Builder& code, const InnerProductTile& tile);

bool inner_product_tile_fits(const target::Chip& chip, std::int64_t rows, std::int64_t vectors);
/// The cycles that one term takes, with operands in L1.
double inner_product_tile_cycles(const target::Chip& chip, std::int64_t rows, std::int64_t vectors);

}  // namespace aoe::compiler::cpu
