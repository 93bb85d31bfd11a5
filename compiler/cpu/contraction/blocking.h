// How a schedule cuts one contraction into tiles, blocks and tasks.
#pragma once

#include <cstdint>

#include "compiler/cpu/contraction/index_maps.h"
#include "compiler/cpu/contraction/schedule.h"
#include "compiler/kernels.h"

namespace aoe::kernels {

/// The rows or the columns, flattened into units: single rows, or vectors of columns.
struct Side {
  graph::Dims extents;     ///< In units.
  std::int64_t width = 1;  ///< Indices of the innermost axis in a unit.
  std::int64_t units = 0;
  std::int64_t tile = 1;  ///< Units in a register tile.
  std::int64_t tiles = 0;
  /// Blocks share the tiles out as evenly as they can.
  std::int64_t blocks = 1;

  [[nodiscard]] std::int64_t block_tiles() const { return ir::ceil_div(tiles, blocks); }
  /// Whether every tile's units lie at the same distances from its first.
  [[nodiscard]] bool regular() const;
};

/// A block of the depth takes one index of each axis before `cut`, `size` indices of that one, and
/// the whole of the rest.
struct DepthBlocks {
  std::size_t cut = 0;
  std::int64_t size = 0;
  graph::Dims grid;
  std::int64_t blocks = 1;
  std::int64_t inner = 1;  ///< The steps in one index of the cut axis.

  [[nodiscard]] std::int64_t steps() const { return size * inner; }
};

struct Blocking {
  Side rows;
  Side columns;
  DepthBlocks depth;
  std::int64_t batch = 1;
  std::int64_t split = 1;

  Blocking(const Contraction& part, const Schedule& schedule, const Target& target);

  [[nodiscard]] const Side& side(TensorSlot operand) const {
    return operand == SlotA ? rows : columns;
  }
  [[nodiscard]] std::int64_t tasks() const { return batch * split * rows.blocks * columns.blocks; }
};

}  // namespace aoe::kernels
