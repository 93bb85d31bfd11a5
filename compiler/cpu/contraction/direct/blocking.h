// How a schedule cuts one contraction into tiles, blocks and tasks.
#pragma once

#include <cstdint>

#include "compiler/cpu/contraction/lowering.h"
#include "compiler/cpu/contraction/schedule.h"
#include "compiler/generator.h"

namespace aoe::compiler::cpu::contraction {

/// How the rows or the columns are blocked. They are counted in units: a unit is one row, or one
/// vector of columns.
struct SideBlocking {
  graph::Dims extents;     ///< In units.
  std::int64_t width = 1;  ///< The indices of the innermost axis that one unit covers.
  std::int64_t units = 0;
  std::int64_t tile = 1;  ///< Units in a register tile.
  std::int64_t tiles = 0;
  /// The tiles are divided among the blocks as evenly as possible.
  std::int64_t blocks = 1;
  std::int64_t capacity = 0;  ///< With open sizes: see `OpenGrid`.

  [[nodiscard]] std::int64_t block_tiles() const { return ir::ceil_div(tiles, blocks); }
  /// Whether the units have the same offsets from their tile's first unit in every tile.
  [[nodiscard]] bool regular() const;
};

/// How the depth is blocked. A block covers one index of each axis before `cut`, `size` indices of
/// that axis, and all of each later axis.
struct DepthBlocks {
  std::size_t cut = 0;
  std::int64_t size = 0;
  graph::Dims grid;
  std::int64_t blocks = 1;
  std::int64_t inner = 1;  ///< The product of the extents after `cut`.

  [[nodiscard]] std::int64_t steps() const { return size * inner; }
};

/// Cuts a depth into even blocks of about `block` terms, and into at least `parts` if it can. A
/// block that cuts the innermost axis has a multiple of `multiple` terms, unless it is the last.
DepthBlocks cut_depth(const std::vector<StridedAxis>& axes, std::int64_t block, std::int64_t parts,
                      std::int64_t multiple);

/// If there are only a few tasks, adds blocks until the tasks divide evenly among the threads.
std::int64_t balanced_blocks(std::int64_t blocks, std::int64_t tiles, std::int64_t tasks_per_block,
                             int threads);

struct Blocking {
  SideBlocking rows;
  SideBlocking columns;
  DepthBlocks depth;
  std::int64_t batch = 1;
  std::int64_t split = 1;
  // With open sizes: see `OpenGrid`.
  std::int64_t tasks_per_thread = 1;
  bool stretches_rows = false;

  Blocking(const Contraction& part, const ContractionSchedule& schedule, const Target& target);

  [[nodiscard]] const SideBlocking& side(TensorSlot operand) const {
    return operand == SlotA ? rows : columns;
  }
  [[nodiscard]] std::int64_t tasks() const { return batch * split * rows.blocks * columns.blocks; }
};

}  // namespace aoe::compiler::cpu::contraction
