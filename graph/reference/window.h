// Where the taps of a sliding window fall.
#pragma once

#include <cstdint>

#include "graph/graph.h"
#include "graph/shapes.h"

namespace aoe::graph::exact {

/// One spatial axis of a convolution or a pooling.
struct SlidingAxis {
  std::int64_t size;
  std::int64_t taps;
  std::int64_t windows;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t pad;

  [[nodiscard]] std::int64_t position(std::int64_t window, std::int64_t tap) const {
    return window * stride + tap * dilation - pad;
  }
  [[nodiscard]] bool inside(std::int64_t at) const { return 0 <= at && at < size; }
};

struct Windows {
  Windows(const Graph& graph, const Node& node);

  [[nodiscard]] std::int64_t pixels() const { return rows.size * columns.size; }
  [[nodiscard]] std::int64_t count() const { return rows.windows * columns.windows; }
  [[nodiscard]] std::int64_t taps() const { return rows.taps * columns.taps; }

  /// Calls `visit(tap, pixel)` for the taps of a window that are not padding. All three numbers
  /// are row-major positions in a plane.
  template <typename Visit>
  void each_tap(std::int64_t window, Visit visit) const {
    const std::int64_t row = window / columns.windows;
    const std::int64_t column = window % columns.windows;
    for (std::int64_t r = 0; r < rows.taps; ++r) {
      const std::int64_t h = rows.position(row, r);
      for (std::int64_t s = 0; s < columns.taps && rows.inside(h); ++s) {
        const std::int64_t w = columns.position(column, s);
        if (columns.inside(w)) visit(r * columns.taps + s, h * columns.size + w);
      }
    }
  }

  WindowShapes shapes;
  SlidingAxis rows;
  SlidingAxis columns;
};

}  // namespace aoe::graph::exact
