// Checks and arithmetic on axes and shapes, for every front end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "graph/tensor.h"

namespace aoe::frontend {

using graph::Dims;

/// Refuses the operator that is being translated, by throwing `std::invalid_argument`.
void require(bool holds, std::string_view reason);

/// Checks an axis, and resolves a negative one, which counts from the end.
std::int64_t wrap_axis(std::int64_t axis, std::size_t rank);
/// Applies `wrap_axis` to each, and refuses duplicates.
Dims wrap_axes(Dims axes, std::size_t rank);
/// The integers in [first, last).
Dims axis_range(std::size_t first, std::size_t last);

/// The product of the sizes of the axes in [first, last).
std::int64_t product(const Dims& shape, std::size_t first = 0, std::size_t last = SIZE_MAX);
/// A shape of that rank, with `size` along one axis and 1 along the others.
Dims shape_along(std::int64_t size, std::size_t axis, std::size_t rank);
/// Broadcasts by NumPy's rule. Throws `std::invalid_argument` if the shapes do not fit.
Dims broadcast_shapes(const Dims& a, const Dims& b);

}  // namespace aoe::frontend
