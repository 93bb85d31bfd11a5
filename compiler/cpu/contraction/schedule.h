// A contraction's knobs as a struct. Every algorithm multiplies an operand A of rows × depth by an
// operand B of depth × columns, with vectors along the columns.
#pragma once

#include <cstdint>

#include "compiler/generator.h"
#include "compiler/knobs.h"

namespace aoe::compiler::cpu::contraction {

/// The tensors of a contraction. The epilogue's operands come last.
enum TensorSlot : std::uint8_t { SlotA, SlotB, SlotC, FirstEpilogueSlot };

enum Algorithm : std::uint8_t {
  Direct,
  Dot,  ///< Vectors run along the depth, which suits thin products of row-major operands.
  Winograd2,
  Winograd4,
  Amx,  ///< bfloat16 on tile registers. Of the later knobs, it has those up to `pack_b`, except
  ///< for the padding and the register tile.
  InnerProduct,  ///< Like `Direct`, with both operands packed. See `micro_kernel/inner_product.h`.
};

enum Packing : std::uint8_t {
  Unpacked,
  PerBlock,  ///< Each task packs a block into its own scratch just before using it.
  Whole,     ///< An earlier stage packs all of it, and only once if it is constant.
};

enum Padding : std::uint8_t {
  CopiedPadding,
  VirtualPadding,  ///< The image is not copied, and reads outside it are skipped or pointed at
                   ///< zeros.
  /// The result is split into parts, each of which sums only the terms that lie inside the image.
  TrimmedPadding,
};

struct ContractionSchedule {
  std::int64_t algorithm = Direct;
  /// Exchanges A and B, so that vectors run along the other side of the result.
  std::int64_t swap = 0;
  /// If bit i is set, operand i is first copied from planar to channels-last, or the reverse.
  std::int64_t relayout = 0;
  std::int64_t padding = CopiedPadding;
  std::int64_t rows = 1;     ///< The register tile's height.
  std::int64_t vectors = 1;  ///< The register tile's width.
  std::int64_t row_block = 1;
  std::int64_t column_block = 1;
  std::int64_t depth_block = 1;
  /// The number of tasks that share each sum (split-K).
  std::int64_t split = 1;
  /// If 1, a tile of A stays in L1 while a block of B streams past it. If 0, the reverse.
  std::int64_t hold_rows = 0;
  std::int64_t pack_a = Unpacked;
  std::int64_t pack_b = Unpacked;
  std::int64_t unroll = 1;
  /// Whether to prefetch the tile's result, the next held tile, and what the next block reads.
  std::int64_t prefetch_result = 0;
  std::int64_t prefetch_tile = 0;
  std::int64_t prefetch_block = 0;
  /// Whether to use the `MicroKernel` that adds several terms at once. The depth and its blocks
  /// then count lanes instead of terms.
  std::int64_t pairs = 0;

  [[nodiscard]] bool winograd() const { return algorithm == Winograd2 || algorithm == Winograd4; }
  [[nodiscard]] std::int64_t packing(TensorSlot operand) const {
    return operand == SlotA ? pack_a : pack_b;
  }
};

inline constexpr KnobFields<ContractionSchedule, 18> kScheduleFields{
    {&ContractionSchedule::algorithm, &ContractionSchedule::swap, &ContractionSchedule::relayout,
     &ContractionSchedule::padding, &ContractionSchedule::rows, &ContractionSchedule::vectors,
     &ContractionSchedule::row_block, &ContractionSchedule::column_block,
     &ContractionSchedule::depth_block, &ContractionSchedule::split,
     &ContractionSchedule::hold_rows, &ContractionSchedule::pack_a, &ContractionSchedule::pack_b,
     &ContractionSchedule::unroll, &ContractionSchedule::prefetch_result,
     &ContractionSchedule::prefetch_tile, &ContractionSchedule::prefetch_block,
     &ContractionSchedule::pairs}};

/// An analytic estimate of a schedule's time, in cycles summed over all threads. The total picks
/// the default tiling, and the parts are features for the search's cost model.
struct Estimate {
  double multiply = 0;  ///< In the register tile's loop.
  double overhead = 0;  ///< Entering and leaving tiles.
  double move = 0;      ///< Packing, padding and transforms, if all were cached.
  double memory = 0;    ///< Waiting for data that is not in L2.
  /// Elapsed cycles that a stage with fewer tasks than threads adds. This is not a sum over
  /// threads.
  double waiting = 0;
  double largest_task = 0;  ///< Its share of the work, if the tasks are unequal.
  double l1_share = 0;      ///< The fraction of L1 that the held tile takes.
  double l2_share = 0;      ///< The fraction of L2 that a task's reused data takes.
  std::int64_t tasks = 1;
  std::int64_t stages = 1;
  std::int64_t scratch_floats = 0;
};

}  // namespace aoe::compiler::cpu::contraction
