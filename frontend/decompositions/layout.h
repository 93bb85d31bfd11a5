// Operators that rearrange elements, as views and concatenations.
#pragma once

#include <cstdint>
#include <vector>

#include "frontend/decompositions/graph_builder.h"

namespace aoe::frontend {

/// Repeating [a, b] twice gives [a, a, b, b] by elements, and [a, b, a, b] as a whole.
enum class Repeat : std::uint8_t { Elements, Whole };

/// `times` has a count for each axis.
ValueId repeat(GraphBuilder& b, ValueId x, const Dims& times, Repeat what);
/// Extends an axis at both ends with `value`, which has rank 0.
ValueId pad(GraphBuilder& b, ValueId x, std::size_t axis, std::int64_t before, std::int64_t after,
            ValueId value);
/// Applies negative pads, by removing that many elements from each end. Ignores positive ones.
ValueId crop(GraphBuilder& b, ValueId x, std::size_t axis, std::int64_t before, std::int64_t after);
/// The sizes must add up to that of the axis.
std::vector<ValueId> split(GraphBuilder& b, ValueId x, std::size_t axis, const Dims& sizes);
/// Divides `total` into sizes of `length`. The last may be smaller.
Dims chunks(std::int64_t total, std::int64_t length);
/// Removes axes of size 1.
ValueId squeeze(GraphBuilder& b, ValueId x, const Dims& axes);
/// Inserts axes of size 1. `axes` are their positions in the result.
ValueId unsqueeze(GraphBuilder& b, ValueId x, Dims axes);

}  // namespace aoe::frontend
