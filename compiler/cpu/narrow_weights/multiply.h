// The knobs of a product with narrow weights, and the stage that multiplies.
#pragma once

#include <cstdint>

#include "compiler/cpu/narrow_weights/product.h"
#include "target/chip.h"

namespace aoe::compiler::cpu::narrow {

// The values of `NarrowSchedule::widen`.
/// Each register tile widens the weights as it reads them, which suits few rows.
inline constexpr std::int64_t kInRegisters = 0;
/// A task widens them once into scratch, and runs the float32 register tile. If the rows are open,
/// a task that has only a few widens in registers.
inline constexpr std::int64_t kInScratch = 1;
/// The weights stay integers, and the activations are rounded.
inline constexpr std::int64_t kToBytes = 2;

struct NarrowSchedule {
  std::int64_t widen = kInRegisters;
  std::int64_t rows = 1;  ///< The register tile.
  std::int64_t vectors = 1;
  std::int64_t row_tiles = 1;  ///< A task.
  std::int64_t column_tiles = 1;
  std::int64_t depth_block = 0;  ///< The most terms in scratch, unless one group is longer.
  std::int64_t unroll = 1;       ///< Of the float32 register tile.
  std::int64_t prefetch = 0;     ///< The distance in bytes.
};

/// How a schedule cuts a result of `rows` rows into tasks, and the depth into blocks.
struct NarrowBlocks {
  NarrowBlocks(const NarrowProduct& product, const NarrowSchedule& schedule, std::int64_t lanes,
               std::int64_t rows);

  std::int64_t panels;
  std::int64_t task_rows;
  std::int64_t row_tasks;
  std::int64_t column_tasks;
  std::int64_t block_groups;  ///< The groups that are widened into scratch together.

  [[nodiscard]] std::int64_t tasks() const { return row_tasks * column_tasks; }
};

/// Whether a tile that widens in registers fits, with each vector's bytes, each row's factor, and
/// some masks.
bool widening_tile_fits(const target::Chip& chip, std::int64_t rows, std::int64_t vectors);

void emit_narrow_product(ir::Builder& code, const NarrowProduct& product,
                         const NarrowSchedule& schedule, const target::Chip& chip, int threads);

}  // namespace aoe::compiler::cpu::narrow
