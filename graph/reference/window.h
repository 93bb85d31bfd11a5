// Where the taps of a sliding window fall.
#pragma once

#include <array>
#include <cstdint>

#include "graph/graph.h"
#include "graph/shapes.h"

namespace aoe::graph::exact {

/// One spatial axis of a convolution or a pooling. The default is the depth of a 2-D image.
struct SlidingAxis {
  std::int64_t size = 1;
  std::int64_t taps = 1;
  std::int64_t windows = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad = 0;
  /// How much padding on each side counts in the divisor of an average.
  std::int64_t counted_before = 0;
  std::int64_t counted_after = 0;

  [[nodiscard]] std::int64_t position(std::int64_t window, std::int64_t tap) const {
    return window * stride + tap * dilation - pad;
  }
  [[nodiscard]] bool inside(std::int64_t at) const { return 0 <= at && at < size; }
};

struct Windows {
  Windows(const Graph& graph, const Node& node);

  [[nodiscard]] std::int64_t pixels() const { return planes.size * rows.size * columns.size; }
  [[nodiscard]] std::int64_t count() const {
    return planes.windows * rows.windows * columns.windows;
  }
  [[nodiscard]] std::int64_t taps() const { return planes.taps * rows.taps * columns.taps; }
  /// A window's plane, row and column.
  [[nodiscard]] std::array<std::int64_t, 3> place(std::int64_t window) const {
    const std::int64_t line = window / columns.windows;
    return {line / rows.windows, line % rows.windows, window % columns.windows};
  }

  /// Calls `visit(tap, pixel)` for the taps of a window that are not padding. All three numbers
  /// are row-major positions in one channel of one image.
  template <typename Visit>
  void each_tap(std::int64_t window, Visit visit) const {
    const auto [plane, row, column] = place(window);
    for (std::int64_t q = 0; q < planes.taps; ++q) {
      const std::int64_t d = planes.position(plane, q);
      for (std::int64_t r = 0; r < rows.taps && planes.inside(d); ++r) {
        const std::int64_t h = rows.position(row, r);
        for (std::int64_t s = 0; s < columns.taps && rows.inside(h); ++s) {
          const std::int64_t w = columns.position(column, s);
          if (!columns.inside(w)) continue;
          visit((q * rows.taps + r) * columns.taps + s, (d * rows.size + h) * columns.size + w);
        }
      }
    }
  }

  WindowShapes shapes;
  SlidingAxis planes;
  SlidingAxis rows;
  SlidingAxis columns;
};

}  // namespace aoe::graph::exact
