// The rows or the columns of an image, whose number may be open.
#pragma once

#include "compiler/analysis/window.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::integer {

/// The numbers of `WindowAxis` are the typical ones.
struct ImageAxis : analysis::WindowAxis {
  /// One pixel, under one window.
  ImageAxis() : WindowAxis{1, 1, 1, 1, 1, 0} {}
  /// `d` is 0 for the rows and 1 for the columns.
  ImageAxis(const graph::Subgraph& subgraph, const graph::Node& node, std::size_t d)
      : WindowAxis(analysis::window_axis(subgraph, node, d)),
        pixel_count(axis_extent(subgraph, node.inputs[0], 2 + d)),
        window_count(axis_extent(subgraph, subgraph.outputs[0], 2 + d)) {}

  [[nodiscard]] bool is_open() const { return !pixel_count.constant() || !window_count.constant(); }
  /// The pixels that the windows cover, padding included.
  [[nodiscard]] ir::Expr padded_count() const { return (window_count - 1) * stride + reach() + 1; }
  /// Where the image's own pixels begin and end among those.
  [[nodiscard]] ir::Expr first_pixel() const {
    return pad <= reach() ? pad : ir::min(pad, padded_count());
  }
  [[nodiscard]] ir::Expr end_pixel() const {
    return ir::min(first_pixel() + pixel_count, padded_count());
  }
  /// Whether any window may reach into the padding. With a stride, the size decides whether the
  /// last one does.
  [[nodiscard]] bool may_pad() const {
    return pad > 0 || last_pixel() >= pixels || (is_open() && stride > 1);
  }

  ir::Expr pixel_count = 1;
  ir::Expr window_count = 1;
};

}  // namespace aoe::compiler::cpu::integer
