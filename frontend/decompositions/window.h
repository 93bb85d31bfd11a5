// The geometry of convolutions and poolings.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace aoe::frontend {

/// How a window slides along one axis. The default describes an axis of size 1.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;  ///< The padding at each end.
  std::int64_t after = 0;
  std::int64_t output = 1;

  /// The number of input positions from a window's first element to its last.
  [[nodiscard]] std::int64_t span() const { return (size - 1) * dilation + 1; }
  /// The number of windows that fit the padded input. With `ceil_mode`, the last may overhang it.
  [[nodiscard]] std::int64_t count_windows(bool ceil_mode = false) const;
  /// The output size of a transposed convolution, before the padding crops it.
  [[nodiscard]] std::int64_t transposed_extent() const { return (input - 1) * stride + span(); }
};

/// These two take two or three axes, outermost first.
graph::Attributes conv_attributes(const std::vector<WindowAxis>& axes, std::int64_t groups);
/// `count_padding` is set for an average, and says whether the padding counts in its divisor.
graph::Attributes pool_attributes(const std::vector<WindowAxis>& axes,
                                  std::optional<bool> count_padding);

}  // namespace aoe::frontend
