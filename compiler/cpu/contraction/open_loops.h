// Index arithmetic for loops whose extents are known only at run time.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::contraction {

/// The `max_count` of a range that has no upper bound.
inline constexpr std::int64_t kUnbounded = std::numeric_limits<std::int64_t>::max();

ir::Expr size_of(const std::vector<ir::Expr>& extents);
/// Part number `index` of `total`, cut into `parts` whose sizes differ by at most one. The caller
/// knows that no part is larger than `max_count`.
ir::Range share_of(ir::Builder& code, const std::string& name, const ir::Expr& index,
                   const ir::Expr& parts, const ir::Expr& total, std::int64_t max_count);
/// The same for constants.
ir::Range fixed_share(ir::Builder& code, const std::string& name, const ir::Expr& index,
                      std::int64_t parts, std::int64_t total);

/// Consecutive indices along the innermost axis of a box.
struct Line {
  std::vector<ir::Expr> position;  ///< Of the first of them.
  ir::Expr count;
  ir::Expr before;  ///< How many indices of the range precede them.
};

/// Cuts a range of a box's row-major indices into lines. The range must not be empty.
void each_line(ir::Builder& code, const std::vector<ir::Expr>& extents, const ir::Range& range,
               const std::function<void(const Line&)>& body);

/// The work of a product with open sizes. `Number` is an integer at a size that is estimated, and
/// an expression in the kernel.
template <typename Number>
struct OpenGrid {
  std::array<Number, 2> tiles;  ///< Along the rows, and along the columns.
  std::array<std::int64_t, 2> tile_sizes;
  std::array<std::int64_t, 2> capacities;  ///< The tiles that a block is meant to have.
  Number batch;                            ///< How many tasks each pair of blocks makes.
  Number steps;  ///< How many steps of a register tile each pair of tiles takes.
  std::int64_t threads = 1;
  std::int64_t tasks_per_thread = 1;  ///< How many to aim for, if there is enough work.
  /// Whether row blocks may be up to half larger than their capacity, if that makes them fewer.
  /// Each further one reads all the weights again.
  bool stretches_rows = false;
};

/// The most tiles that a block has at any size.
constexpr std::int64_t most_tiles(std::int64_t capacity, bool stretched) {
  return stretched ? capacity + capacity / 2 : capacity;
}

/// The numbers of row blocks and column blocks. They are as few as the capacities allow, except
/// that a small product is cut further, until all threads have equal shares.
std::array<std::int64_t, 2> block_counts(const OpenGrid<std::int64_t>& grid);
std::array<ir::Expr, 2> block_counts(ir::Builder& code, const OpenGrid<ir::Expr>& grid);

}  // namespace aoe::compiler::cpu::contraction
