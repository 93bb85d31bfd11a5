// Rearrangements that several operators share.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "frontend/onnx/op.h"

namespace aoe::onnx {

/// Index tables, as of a padded or resized axis, are no longer than this.
inline constexpr std::int64_t kMaxAxisTable = std::int64_t{1} << 22;

/// A mask that follows from positions alone is stored in the file only up to this size.
inline constexpr std::int64_t kMaxStoredMask = std::int64_t{1} << 16;

enum class Repeat : std::uint8_t { Elements, Whole };

/// The row and column numbers of a matrix that lies along the last two of `rank` axes, to make a
/// mask from. Those of a large one are not stored, and are float32 if `among_floats` and that holds
/// them, so that they fuse with the kernel that applies the mask.
std::pair<ValueId, ValueId> mask_positions(Draft& d, std::int64_t rows, std::int64_t columns,
                                           std::size_t rank, bool among_floats);
/// `times` has a count for each axis: a a b b, or a b a b.
ValueId repeated(Draft& d, ValueId x, const Dims& times, Repeat what);
/// Adds places that hold `value`, which has rank 0.
ValueId padded(Draft& d, ValueId x, std::size_t axis, std::int64_t before, std::int64_t after,
               ValueId value);
/// The sizes must add up to that of the axis.
std::vector<ValueId> split(Draft& d, ValueId x, std::size_t axis, const Dims& sizes);
/// Parts of `length` that add up to `total`; the last may be shorter.
Dims chunks(std::int64_t total, std::int64_t length);
ValueId without_axes(Draft& d, ValueId x, const Dims& axes);
/// `axes` are those of the result.
ValueId with_axes(Draft& d, ValueId x, Dims axes);

}  // namespace aoe::onnx
