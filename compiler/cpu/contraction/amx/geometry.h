// How a schedule cuts one contraction into AMX's registers, and into blocks and tasks.
//
// A *unit* is the rows or the columns of one tile register, and a tile has one or two units on each
// side. A *step* is a pair of terms. Terms are paired along the innermost axis of the depth, the
// *run*, and a zero completes a run of odd length.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "compiler/cpu/contraction/direct/blocking.h"
#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/micro_kernel/amx_tile.h"

namespace aoe::compiler::cpu::contraction::amx {

/// The offset in a tensor of position number `index` along some axes.
ir::Expr offset_along(std::span<const StridedAxis> axes, const ir::Expr& index, std::size_t slot);

/// The contraction with the axis that suits best as its run.
Contraction with_best_run(Contraction part);
/// Whether the terms of the run are adjacent in an operand, so that its pairs are too.
bool has_adjacent_terms(const Contraction& part, TensorSlot operand);

struct Unit {
  ir::Expr line;
  ir::Expr first;  ///< Its first position in the line.
  ir::Expr count;
};

/// The rows or the columns. They form lines, along which the stride is constant, and no unit
/// crosses the end of a line.
struct Side {
  std::vector<StridedAxis> axes;
  /// If set, all axes count as one line. That is possible if each row is packed separately.
  bool flat = false;
  std::int64_t length = 0;       ///< The length of a line. If open, the typical one.
  std::int64_t size = kAmxSide;  ///< The size of a whole unit.
  std::int64_t units = 0;
  std::int64_t blocks = 1;
  std::int64_t capacity = 0;  ///< With open sizes: the most tiles that a block has at any size.

  [[nodiscard]] bool open() const { return axes[0].open(); }
  /// The most positions that a unit has at any size.
  [[nodiscard]] std::int64_t widest_unit() const {
    return open() ? kAmxSide : std::min(length, kAmxSide);
  }
  [[nodiscard]] bool one_line() const { return flat || axes.size() == 1; }
  [[nodiscard]] std::int64_t tiles() const { return ir::ceil_div(units, 2); }
  [[nodiscard]] std::int64_t block_tiles() const { return ir::ceil_div(tiles(), blocks); }

  [[nodiscard]] ir::Expr line_length() const { return open() ? axes[0].size() : length; }
  [[nodiscard]] ir::Expr unit_count() const;
  [[nodiscard]] Unit unit(ir::Builder& code, const ir::Expr& index) const;
  /// The offset in a tensor of the unit's row or column number `i`.
  [[nodiscard]] ir::Expr offset(const Unit& unit, const ir::Expr& i, std::size_t slot) const;
};

/// One block of the depth.
struct DepthPart {
  ir::Expr index;
  std::array<ir::Expr, 2> offsets;  ///< In A and B.
  std::vector<StridedAxis> axes;    ///< The axes that it moves along. The last is the run.
  std::vector<ir::Expr> counts;     ///< How far it goes along each.
  ir::Expr run_steps;
  ir::Expr steps;
  ir::Expr instructions;  ///< How many it takes to cover `steps`.
};

struct Geometry {
  Geometry(const Contraction& given, const ContractionSchedule& schedule, int threads);

  [[nodiscard]] const Side& side(TensorSlot operand) const { return sides.at(operand); }
  [[nodiscard]] bool empty_depth() const { return part.depth.back().extent == 0; }
  [[nodiscard]] std::int64_t tasks() const {
    return batch * split * sides[SlotA].blocks * sides[SlotB].blocks;
  }
  /// The floats from one packed row of A to the next: an odd number of cache lines, so that the
  /// rows spread over the cache's sets.
  [[nodiscard]] std::int64_t row_pitch() const {
    return (ir::ceil_div(block_steps, kAmxSide) | 1) * kAmxSide;
  }
  /// The floats that one unit takes in one packed block.
  [[nodiscard]] std::int64_t unit_floats(TensorSlot operand) const {
    return operand == SlotA ? sides[SlotA].size * row_pitch() : block_steps * kAmxSide;
  }

  /// With open sizes, it replaces `depth.blocks`.
  [[nodiscard]] ir::Expr depth_block_count() const;
  [[nodiscard]] DepthPart depth_part(ir::Builder& code, const ir::Expr& index) const;
  [[nodiscard]] ir::Expr batch_count() const { return size_of(sizes_of(part.batch)); }
  /// The numbers of row blocks and column blocks at run time.
  [[nodiscard]] std::array<ir::Expr, 2> blocks_at_run_time(ir::Builder& code, int threads) const;
  [[nodiscard]] ir::Expr batch_offset(const ir::Expr& index, std::size_t slot) const {
    return offset_along(part.batch, index, slot) + part.offset(slot);
  }

  Contraction part;
  std::array<Side, 2> sides;
  std::int64_t instruction_steps = kAmxSide;
  DepthBlocks depth;
  std::int64_t block_steps = 0;  ///< The steps of the largest block, filled to whole instructions.
  std::int64_t batch = 1;
  std::int64_t split = 1;
};

}  // namespace aoe::compiler::cpu::contraction::amx
