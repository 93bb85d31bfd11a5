// One step of a contraction: a warp multiplies its part of two tiles in shared memory.
#pragma once

#include <array>

#include "compiler/gpu/contraction/schedule.h"

namespace aoe::compiler::gpu {

/// A thread's position within its block's tile.
struct ThreadPosition {
  ThreadPosition(DeviceBuilder& code, const GemmSchedule& schedule, const Expr& thread);

  /// The row or column within the tile of the thread's result number `index` along that side.
  [[nodiscard]] Expr coordinate(std::size_t side, const Expr& index) const;

  std::array<ThreadLayout, 2> sides;
  Expr lane;
  std::array<Expr, 2> warp_first;
  std::array<Expr, 2> lane_on;  ///< Its index among the lanes along each side.
};

/// Adds the product to `sums`, which are the thread's results in row-major order.
void multiply(DeviceBuilder& code, const GemmSchedule& schedule, const ThreadPosition& position,
              const std::array<Array, 2>& tiles, const Array& sums);

/// Exchanges a row of `sums` among the 4 lanes that share it, so that each has 8 adjacent columns
/// instead of 2.
void regroup(DeviceBuilder& code, const ThreadPosition& position, const Array& row);

}  // namespace aoe::compiler::gpu
