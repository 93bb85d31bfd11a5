// How a schedule cuts the products of `Winograd` into blocks and tasks.
#pragma once

#include <array>
#include <cstdint>

#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/contraction/winograd/winograd.h"

namespace aoe::compiler::cpu::contraction {

/// The rows, the columns or the depth of the product: `extent` bands or channels, in blocks of
/// `size`.
struct BlockedExtent {
  std::int64_t extent = 0;
  std::int64_t size = 0;
  std::int64_t scale = 1;  ///< The product's indices for each band or channel.

  [[nodiscard]] std::int64_t blocks() const { return ir::ceil_div(extent, size); }
  [[nodiscard]] std::int64_t last() const { return extent - (blocks() - 1) * size; }
};

struct Winograd::Blocks {
  BlockedExtent rows;
  BlockedExtent columns;
  BlockedExtent depth;
  std::int64_t slab_bands = 1;
  std::int64_t tile_rows;
  std::int64_t tile_vectors;
  std::array<PointLayout, 3> layouts;
  /// The tasks across the columns. Each takes either one block of them or all. With open sizes,
  /// those that would take all share them out if the rows are few.
  std::int64_t column_tasks;
  std::int64_t row_tasks;
  /// Whether a task transforms its block of A once, for all its column blocks.
  bool hoisted;

  /// With open sizes, the rows are in blocks of the largest size if `for_any_size`, and otherwise
  /// as they are at the size that is estimated.
  Blocks(const Winograd& conv, const ContractionSchedule& schedule, const Target& target,
         bool for_any_size);

  /// The work as register tiles of rows, and blocks of columns.
  template <typename Number>
  [[nodiscard]] OpenGrid<Number> open_grid(const Number& row_tiles,
                                           const ContractionSchedule& schedule,
                                           const Target& target) const {
    constexpr std::int64_t kLeastPoints = 16;
    return {{row_tiles, columns.blocks()},
            {tile_rows, columns.size},
            {ir::ceil_div(schedule.row_block, tile_rows),
             schedule.hold_rows != 0 ? columns.blocks() : 1},
            1,
            kLeastPoints * depth.extent *
                ir::ceil_div(columns.size, tile_vectors * target.chip.lanes()),
            target.threads,
            1,
            true};
  }

  [[nodiscard]] const BlockedExtent& across(TensorSlot operand) const {
    return operand == SlotA ? rows : columns;
  }
};

}  // namespace aoe::compiler::cpu::contraction
