// What ONNX's shape operators mean for fixed sizes. Rules and host operators share it.
#pragma once

#include <cstdint>
#include <string_view>

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

/// Resolves the 0 and the -1 in the shape that `Reshape` is given.
Dims reshaped(const Dims& old, const Dims& wanted, bool zero_is_size);
/// The sizes that `Shape` gives.
Dims shape_part(const Dims& shape, std::int64_t start, std::int64_t end);
/// The sizes that `Split` chooses if it is given none.
Dims equal_parts(std::int64_t total, std::int64_t count, std::int64_t opset);

struct SliceRange {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};
/// What `Slice` takes from an axis of that size.
SliceRange slice_range(std::int64_t size, std::int64_t start, std::int64_t end, std::int64_t step);

/// Negative pads crop an axis, which happens before the other side is padded.
struct PaddedAxis {
  std::int64_t skipped = 0;
  std::int64_t kept = 0;
  std::int64_t before = 0;
  std::int64_t after = 0;
};
PaddedAxis padded_axis(std::int64_t size, std::int64_t before, std::int64_t after);
/// The index that a position outside the axis takes its value from.
std::int64_t pad_source(std::string_view mode, std::int64_t place, std::int64_t size);

/// The number of elements in the range. It is exact below 2^53.
double integer_range_steps(std::int64_t start, std::int64_t limit, std::int64_t delta);
/// Rounds a number of steps up, and checks it.
std::int64_t range_length(double steps);

}  // namespace aoe::onnx
