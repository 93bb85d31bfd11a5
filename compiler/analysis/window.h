// The geometry of a sliding window, as pooling and convolution have it.
#pragma once

#include <cstdint>
#include <optional>

#include "compiler/ir/expr.h"
#include "graph/graph.h"

namespace aoe::compiler::analysis {

/// One spatial axis of an image. A gradient is described by its forward operator.
struct WindowAxis {
  std::int64_t pixels = 0;   ///< The size of the image.
  std::int64_t windows = 0;  ///< The size of the result.
  std::int64_t taps = 0;     ///< The size of the filter.
  std::int64_t stride = 0;
  std::int64_t dilation = 0;
  std::int64_t pad = 0;
  /// How much padding on each side counts in the divisor of an average.
  std::int64_t counted_before = 0;
  std::int64_t counted_after = 0;

  /// The distance from a window's first tap to its last.
  [[nodiscard]] std::int64_t reach() const { return (taps - 1) * dilation; }
  /// The pixel under a window's first tap. It is negative in the padding.
  [[nodiscard]] ir::Expr start(const ir::Expr& window) const { return window * stride - pad; }
  /// The pixel under the last window's last tap. It may lie in the padding.
  [[nodiscard]] std::int64_t last_pixel() const { return (windows - 1) * stride - pad + reach(); }
  /// The pixels that the windows cover, padding included.
  [[nodiscard]] std::int64_t padded_pixels() const { return last_pixel() + pad + 1; }
  /// Whether every average is divided by the full number of taps.
  [[nodiscard]] bool counts_every_tap() const {
    return pad <= counted_before && last_pixel() < pixels + counted_after;
  }
  /// The number of a window's taps that count in its average.
  [[nodiscard]] ir::Expr counted_taps(const ir::Expr& window) const {
    return counted_taps(window, pixels);
  }
  /// The same if the image has the size `extent`, which may be open.
  [[nodiscard]] ir::Expr counted_taps(const ir::Expr& window, const ir::Expr& extent) const;
  /// Throws `std::invalid_argument` if a window lies entirely in the padding.
  void require_no_empty_window() const;
};

/// `d` counts the spatial axes, outermost first. The node must have a sliding window.
WindowAxis window_axis(const graph::Subgraph& subgraph, const graph::Node& node, std::size_t d);

/// For a depthwise convolution or its gradient, the number of filters for each input channel.
/// Nothing for any other convolution.
std::optional<std::int64_t> depthwise_multiplier(const graph::Subgraph& subgraph,
                                                 const graph::Node& conv);

}  // namespace aoe::compiler::analysis
