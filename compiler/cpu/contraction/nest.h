// The index arithmetic of one blocked contraction: where its tasks, blocks and tiles lie.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/cpu/contraction/blocking.h"
#include "compiler/cpu/contraction/direct.h"

namespace aoe::kernels {

/// An offset into each tensor of a contraction.
using Offsets = std::vector<ir::Expr>;

/// One row, or one vector of columns.
struct Unit {
  Offsets offsets;
  ir::Expr active;
  /// Where in its tile it is, if it may stand in for a unit that the tile lacks.
  std::optional<ir::Expr> place;
};

/// One operand's side of a register tile.
struct TileSide {
  ir::Expr tile;
  std::vector<Unit> units;
  bool edge = false;  ///< It is the smaller tile that follows whole ones.
  /// If that is known only at run time: how many of its units are real. The others repeat the last.
  std::optional<ir::Expr> real_units;
};

/// One block of the reduction.
struct DepthBlock {
  Offsets offsets;
  std::vector<ir::Expr> counts;  ///< Of the cut axis and those after it.
  ir::Expr first_step;           ///< Its place in the flattened depth.
  ir::Expr first;                ///< Whether it is the first that its task adds.
  ir::Expr last;
};

/// What one task computes.
struct Assignment {
  ir::Expr batch;
  Offsets start;
  std::array<ir::Range, 2> tiles;
  ir::Range depth_blocks;
};

struct Nest {
  ir::Builder& code;
  const DirectProblem& problem;
  const Schedule& schedule;
  const Contraction& part;
  std::array<ir::Expr, 3> pointers;  ///< To A, B and C.
  Blocking blocking{part, schedule, problem.target};
  std::int64_t total_steps = product_of(extents_of(part.depth));

  /// The operand of which one tile stays in L1, while a block of the other passes.
  [[nodiscard]] TensorSlot held() const { return schedule.hold_rows != 0 ? SlotA : SlotB; }
  [[nodiscard]] TensorSlot passing() const { return held() == SlotA ? SlotB : SlotA; }
  [[nodiscard]] std::int64_t packing(TensorSlot operand) const {
    return total_steps == 0 ? std::int64_t{Unpacked} : schedule.packing(operand);
  }
  [[nodiscard]] const Side& side(TensorSlot operand) const { return blocking.side(operand); }
  [[nodiscard]] const std::vector<Axis>& axes(TensorSlot operand) const {
    return part.across(operand);
  }
  /// What a tile reads of an operand in one step.
  [[nodiscard]] std::int64_t step_floats(TensorSlot operand) const {
    return side(operand).tile * side(operand).width;
  }
  /// The axis of the depth that `DepthBlock::counts[i]` counts.
  [[nodiscard]] const Axis& block_axis(std::size_t i) const {
    return part.depth[blocking.depth.cut + i];
  }

  /// In a bucket, these three may be fewer than `blocking` has.
  [[nodiscard]] ir::Expr tile_count(TensorSlot operand) const;
  [[nodiscard]] ir::Expr depth_block_count() const;
  [[nodiscard]] ir::Expr has_batch(const ir::Expr& batch) const;
  /// Whether a range of tiles has any, which only in a bucket it may not.
  [[nodiscard]] ir::Expr has_tiles(TensorSlot operand, const ir::Range& tiles) const;

  [[nodiscard]] Assignment assignment(const ir::Expr& task) const;
  [[nodiscard]] Offsets batch_offsets(const ir::Expr& batch) const;
  [[nodiscard]] DepthBlock depth_block(const Offsets& start, const ir::Expr& index) const;
  /// The unit with that number among an operand's.
  [[nodiscard]] Unit unit(TensorSlot operand, const ir::Expr& index) const;
  /// Along a single axis only the last tile can be ragged, so giving it code of its own frees the
  /// others of masks.
  void each_tile(TensorSlot operand, const ir::Range& tiles,
                 const std::function<void(const TileSide&)>& body) const;
};

}  // namespace aoe::kernels
