// A contraction's tiling as named values. Every algorithm multiplies an operand A of rows × depth
// by an operand B of depth × columns, with vectors along the columns.
#pragma once

#include <array>
#include <cstdint>

namespace aoe::kernels {

/// Cost estimates are in floating point.
inline double real(std::int64_t value) { return static_cast<double>(value); }

/// The tensors of a contraction. The epilogue's operands come last.
enum TensorSlot : std::uint8_t { SlotA, SlotB, SlotC, FirstEpilogueSlot };

enum Algorithm : std::uint8_t {
  Direct,
  Dot,  ///< Vectors run along the depth, which suits thin products of row-major operands.
  Winograd2,
  Winograd4,
};

enum Packing : std::uint8_t {
  Unpacked,
  PerBlock,  ///< By each task, into its own scratch, just before use.
  Whole,     ///< By an earlier stage; only once if the operand is constant.
};

enum Padding : std::uint8_t {
  CopiedPadding,
  VirtualPadding,  ///< The image is not copied, and a row that falls outside it reads zeros.
  /// The result is cut into parts, each of which takes only the terms that lie in the image.
  TrimmedPadding,
};

struct Schedule {
  std::int64_t algorithm = Direct;
  /// Exchanges A and B, so that vectors run along the other side of the result.
  std::int64_t swap = 0;
  /// Bit i: operand i is first copied from planar to channels-last, or the other way.
  std::int64_t relayout = 0;
  std::int64_t padding = CopiedPadding;
  std::int64_t rows = 1;     ///< Of the register tile.
  std::int64_t vectors = 1;  ///< Of the register tile.
  std::int64_t row_block = 1;
  std::int64_t column_block = 1;
  std::int64_t depth_block = 1;
  /// The reduction is shared among this many tasks.
  std::int64_t split = 1;
  /// 1: a tile of A stays in L1 while the block of B passes. 0: the other way round.
  std::int64_t hold_rows = 0;
  std::int64_t pack_a = Unpacked;
  std::int64_t pack_b = Unpacked;
  std::int64_t unroll = 1;
  /// Whether to fetch ahead: the tile's result; the next tile to be held; what the next block
  /// reads.
  std::int64_t prefetch_result = 0;
  std::int64_t prefetch_tile = 0;
  std::int64_t prefetch_block = 0;
  /// Two bfloat16 terms go through each multiply-add. The depth and its blocks then count pairs.
  std::int64_t pairs = 0;

  [[nodiscard]] bool winograd() const { return algorithm >= Winograd2; }
  [[nodiscard]] std::int64_t packing(TensorSlot operand) const {
    return operand == SlotA ? pack_a : pack_b;
  }
};

/// The fields in the order of the space's knobs.
inline constexpr std::array kScheduleFields{
    &Schedule::algorithm,     &Schedule::swap,           &Schedule::relayout,
    &Schedule::padding,       &Schedule::rows,           &Schedule::vectors,
    &Schedule::row_block,     &Schedule::column_block,   &Schedule::depth_block,
    &Schedule::split,         &Schedule::hold_rows,      &Schedule::pack_a,
    &Schedule::pack_b,        &Schedule::unroll,         &Schedule::prefetch_result,
    &Schedule::prefetch_tile, &Schedule::prefetch_block, &Schedule::pairs};

/// An analytic guess at where a schedule's time goes, in cycles summed over all threads. It picks
/// the default, and its parts are the features from which the search learns better.
struct Estimate {
  double multiply = 0;  ///< In the micro-kernel's loop.
  double overhead = 0;  ///< Entering and leaving tiles.
  double move = 0;      ///< Packing, padding and transforms, as if from cache.
  double memory = 0;    ///< Waiting for what is beyond L2.
  double l1_share = 0;  ///< What the held tile needs of L1.
  double l2_share = 0;  ///< What a task reuses, as a share of L2.
  std::int64_t tasks = 1;
  std::int64_t stages = 1;
  std::int64_t scratch_floats = 0;
};

}  // namespace aoe::kernels
