// One step of a contraction: a warp multiplies its part of two tiles in shared memory.
#pragma once

#include <array>

#include "compiler/gpu/contraction/schedule.h"

namespace aoe::kernels::gpu {

/// Where a thread sits within its block's tile.
struct Seat {
  Seat(Code& code, const Schedule& schedule, const Expr& thread);

  /// The row or column, within the tile, of the thread's result number `index` on that side.
  [[nodiscard]] Expr position(std::size_t side, const Expr& index) const;

  std::array<Side, 2> sides;
  Expr lane;
  std::array<Expr, 2> warp_first;
  std::array<Expr, 2> lane_on;  ///< Its place among the lanes along each side.
};

/// Adds the product to `sums`, which are the thread's results in row-major order.
void multiply(Code& code, const Schedule& schedule, const Seat& seat,
              const std::array<Array, 2>& tiles, const Array& sums);

/// Swaps a row of `sums` among the 4 lanes that share it, from groups of 2 columns to groups of 8.
void regroup(Code& code, const Seat& seat, const Array& row);

}  // namespace aoe::kernels::gpu
