// The index arithmetic of one blocked contraction: where its tasks, blocks and tiles lie.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/cpu/contraction/direct/blocking.h"
#include "compiler/cpu/contraction/direct/direct.h"

namespace aoe::compiler::cpu::contraction {

/// An offset into each tensor of a contraction.
using Offsets = std::vector<ir::Expr>;

/// Moves `offsets` to a position along the leading axes.
Offsets advance(Offsets offsets, const std::vector<StridedAxis>& axes,
                const std::vector<ir::Expr>& position);

class RowTable;

/// One row, or one vector of columns.
struct TileUnit {
  Offsets offsets;
  ir::Expr active;
  /// Its position in the tile. Set if it may repeat another unit, at the end of a run-time extent.
  std::optional<ir::Expr> place;
};

/// One operand's side of a register tile.
struct TileSide {
  ir::Expr tile;
  std::vector<TileUnit> units;
  bool edge = false;  ///< Whether it is the partial tile after the whole ones.
  /// How many of the units are real, if that is known only at run time. The others repeat the last
  /// real one.
  std::optional<ir::Expr> real_units;
};

/// One block of the reduction.
struct DepthBlock {
  Offsets offsets;
  std::vector<ir::Expr> counts;  ///< The extents of the cut axis and of the later ones.
  ir::Expr first_step;           ///< The index of its first step in the flattened depth.
  ir::Expr first;                ///< Whether it is its task's first block.
  ir::Expr last;
  ir::Expr index;
};

/// What one task computes.
struct TaskWork {
  ir::Expr batch;
  Offsets start;
  std::array<ir::Range, 2> tiles;
  ir::Range depth_blocks;
  std::vector<ir::Expr> batch_position;
  std::vector<ir::Expr> row_extents;  ///< Only for a `RowTable`.
};

struct LoopNest {
  ir::Builder& code;
  const DirectContraction& direct;
  const ContractionSchedule& schedule;
  const Contraction& part;
  std::array<ir::Expr, 3> pointers;  ///< To A, B and C.
  Blocking blocking{part, schedule, direct.target};
  std::int64_t total_steps = product_of(extents_of(part.depth));
  const RowTable* row_table = nullptr;  ///< Set within a task, if the rows need one.

  /// One tile of the held operand stays in L1, while a block of the other operand streams past it.
  [[nodiscard]] TensorSlot held() const { return schedule.hold_rows != 0 ? SlotA : SlotB; }
  [[nodiscard]] TensorSlot streamed() const { return held() == SlotA ? SlotB : SlotA; }
  [[nodiscard]] std::int64_t packing(TensorSlot operand) const {
    return total_steps == 0 ? std::int64_t{Unpacked} : schedule.packing(operand);
  }
  [[nodiscard]] const SideBlocking& side(TensorSlot operand) const {
    return blocking.side(operand);
  }
  [[nodiscard]] const std::vector<StridedAxis>& axes(TensorSlot operand) const {
    return part.across(operand);
  }
  /// The floats that a tile reads of an operand in one step.
  [[nodiscard]] std::int64_t step_floats(TensorSlot operand) const {
    return side(operand).tile * side(operand).width;
  }
  [[nodiscard]] ir::Expr steps_in(const DepthBlock& block) const {
    return block.counts[0] * blocking.depth.inner;
  }
  /// The axis of the depth that `DepthBlock::counts[i]` counts.
  [[nodiscard]] const StridedAxis& block_axis(std::size_t i) const {
    return part.depth[blocking.depth.cut + i];
  }

  /// Whether a side's partial tile has a size that is known only at run time.
  [[nodiscard]] bool open(TensorSlot operand) const {
    return (operand == SlotA && part.tabled) || axes(operand)[0].open();
  }
  /// Whether an open side may well have only a few tiles. That is unlikely for a large image.
  [[nodiscard]] bool may_have_few(TensorSlot operand) const;
  /// With open sizes, these counts replace those of `blocking`, which are for the typical ones.
  [[nodiscard]] ir::Expr tile_count(TensorSlot operand) const;
  [[nodiscard]] ir::Expr depth_block_count() const;
  [[nodiscard]] ir::Expr task_count() const;
  /// Whether a task has any tiles. It may not in a later phase of an open input gradient.
  [[nodiscard]] ir::Expr has_tiles(const TaskWork& work) const;

  [[nodiscard]] TaskWork work_of(const ir::Expr& task) const;
  [[nodiscard]] Offsets batch_offsets(const std::vector<ir::Expr>& position) const;
  [[nodiscard]] DepthBlock depth_block(const Offsets& start, const ir::Expr& index) const;
  /// Unit number `index` of an operand.
  [[nodiscard]] TileUnit unit(TensorSlot operand, const ir::Expr& index) const;
  /// Loops over a range of tiles. If the side has a single axis, only its last tile can be partial.
  /// That tile gets its own code, so the others need no masks.
  void each_tile(TensorSlot operand, const ir::Range& tiles,
                 const std::function<void(const TileSide&)>& body) const;
};

}  // namespace aoe::compiler::cpu::contraction
