#include "frontend/onnx/ops/shape_arithmetic.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "frontend/decompositions/layout.h"
#include "frontend/onnx/refuse.h"

namespace aoe::onnx {

using frontend::product;
using frontend::require;

Dims reshaped(const Dims& old, const Dims& wanted, bool zero_is_size) {
  require(wanted.size() <= graph::kMaxRank, "its shape has too many axes");
  const auto expect = [&](bool fits) {
    if (fits) return;
    refuse("a tensor of shape {} does not fit the shape [{}]", graph::shape_text(old),
           fmt::format("{}", fmt::join(wanted, ", ")));
  };
  Dims shape = wanted;
  std::int64_t* open = nullptr;
  std::int64_t others = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t& size = shape[axis];
    if (size == 0 && !zero_is_size) {
      expect(axis < old.size());
      size = old[axis];
    }
    if (size == -1 && open == nullptr) {
      open = &size;
    } else {
      expect(size >= 0 && size <= graph::kMaxElements &&
             !__builtin_mul_overflow(others, size, &others));
    }
  }
  const std::int64_t count = product(old);
  if (open != nullptr) {
    expect(others > 0 && count % others == 0);
    *open = count / others;
  } else {
    expect(others == count);
  }
  if (count == 0) graph::contiguous(shape);  // The other sizes have limits too.
  return shape;
}

Dims shape_part(const Dims& shape, std::int64_t start, std::int64_t end) {
  const std::int64_t rank = std::ssize(shape);
  const auto place = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return {shape.begin() + place(start), shape.begin() + std::max(place(start), place(end))};
}

Dims equal_parts(std::int64_t total, std::int64_t count, std::int64_t opset) {
  require(count > 0 && (opset >= 18 || total % count == 0), "its axis does not divide evenly");
  Dims sizes = frontend::chunks(total, std::max<std::int64_t>((total + count - 1) / count, 1));
  sizes.resize(count, 0);
  return sizes;
}

SliceRange slice_range(std::int64_t size, std::int64_t start, std::int64_t end, std::int64_t step) {
  require(step != 0, "a step is 0");
  if (size == 0) return {};
  step = std::clamp(step, -size, size);
  if (start < 0) start += size;
  if (end < 0) end += size;
  const std::int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<std::int64_t>(start, 0, last);
  end = std::clamp<std::int64_t>(end, step > 0 ? 0 : -1, last);
  return {start, std::max<std::int64_t>((end - start + step - (step > 0 ? 1 : -1)) / step, 0),
          step};
}

PaddedAxis padded_axis(std::int64_t size, std::int64_t before, std::int64_t after) {
  require(std::min(before, after) >= -graph::kMaxElements &&
              std::max(before, after) <= graph::kMaxElements && before + size + after >= 0,
          "its pads are out of range");
  const std::int64_t skipped = std::clamp<std::int64_t>(-before, 0, size);
  const std::int64_t kept =
      std::max<std::int64_t>(size - skipped + std::min<std::int64_t>(after, 0), 0);
  const std::int64_t added = before + size + after - kept;
  before = std::clamp<std::int64_t>(before, 0, added);
  return {skipped, kept, before, added - before};
}

std::int64_t pad_source(std::string_view mode, std::int64_t place, std::int64_t size) {
  if (mode == "edge" || size == 1) return std::clamp<std::int64_t>(place, 0, size - 1);
  const std::int64_t period = mode == "wrap" ? size : 2 * size - 2;
  const std::int64_t phase = (place % period + period) % period;
  return phase < size ? phase : period - phase;
}

double integer_range_steps(std::int64_t start, std::int64_t limit, std::int64_t delta) {
  require(delta != 0, "its delta is 0");
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  // Unsigned, as the distance may not fit in an int64.
  const auto distance = [](std::int64_t a, std::int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  const std::uint64_t steps = (distance(start, limit) - 1) / distance(0, delta) + 1;
  return static_cast<double>(steps);
}

std::int64_t range_length(double steps) {
  require(std::isfinite(steps) && steps <= graph::kMaxElements,
          "it has too many elements: the limit is 2^40");
  return static_cast<std::int64_t>(std::ceil(std::max(steps, 0.0)));
}

}  // namespace aoe::onnx
