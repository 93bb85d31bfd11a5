// Which taps of a convolution reach which pixels, and which reach only padding.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace aoe::kernels {

/// Along one axis, `count` indices of the result from `first` on, whose sums all take the `terms`
/// indices from `term` on. Terms are taps or, in a weight gradient, output pixels.
struct Stretch {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t term = 0;
  std::int64_t terms = 0;
};

/// Along one axis of an input gradient, the pixels `first + p + stride · i` for p < `phases` and
/// i < `pixels`. Each is reached by the taps `tap + p + tap_step · j` for j < `taps`, from the
/// output pixels `source + i − source_step · j`.
struct PixelClass {
  std::int64_t first = 0;
  std::int64_t phases = 1;
  std::int64_t pixels = 0;
  std::int64_t tap = 0;
  std::int64_t taps = 0;
  std::int64_t tap_step = 1;
  std::int64_t source = 0;
  std::int64_t source_step = 1;
};

/// A convolution's sizes, whichever of its three tensors is the result. An axis `d` is 2 or 3.
class Convolution {
 public:
  /// With `trim`, terms that read padding are left out along the axes where that pays.
  Convolution(const graph::Subgraph& subgraph, bool trim);

  [[nodiscard]] std::int64_t group_inputs() const { return w[1]; }
  [[nodiscard]] std::int64_t group_outputs() const { return w[0] / groups; }
  [[nodiscard]] bool trimmed() const { return trimmed_[0] || trimmed_[1]; }

  /// They cover the result.
  [[nodiscard]] std::vector<Stretch> stretches(std::size_t d) const;
  /// So do these, of an input gradient.
  [[nodiscard]] std::vector<PixelClass> pixel_classes(std::size_t d) const;
  /// The first and last index that windows read of the image, padding included.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> reach(std::size_t d) const;

  graph::Opcode op = graph::Opcode::Conv;
  graph::Dims x;
  graph::Dims w;
  graph::Dims y;
  graph::Dims stride;
  graph::Dims dilation;
  graph::Dims pad;
  std::int64_t groups = 1;

 private:
  [[nodiscard]] Stretch whole(std::size_t d) const;
  [[nodiscard]] std::vector<Stretch> without_padding(std::size_t d) const;

  std::array<bool, 2> trimmed_{};
};

}  // namespace aoe::kernels
