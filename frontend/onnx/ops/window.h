// The attributes that convolutions and poolings share.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "frontend/onnx/op.h"

namespace aoe::onnx {

/// How a window slides along one axis. The default is an axis of size 1.
struct Slide {
  std::int64_t input = 1;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;
  std::int64_t output = 1;

  [[nodiscard]] std::int64_t reach() const { return (size - 1) * dilation + 1; }
};

struct Window {
  std::vector<Slide> axes;
  std::string_view auto_pad;

  [[nodiscard]] bool pads_itself() const { return auto_pad.starts_with("SAME"); }
  /// Divides the padding between the two ends of an axis.
  void share_padding(Slide& slide, std::int64_t total) const;
};

/// A list of `count` integers, each at least `least`, which is also the default.
Dims window_list(Op& op, Op::Name name, std::size_t count, std::int64_t least);
/// Over the axes of `image` from 2 on, with the pads as given and no outputs yet.
Window read_window(Op& op, const Dims& image, const Dims& size);
/// Settles the pads and outputs of a convolution or pooling.
void slide_forward(Window& window, bool round_up);
/// The attributes of our 2-D operators.
graph::Attributes window_attributes(const Slide& rows, const Slide& columns);

}  // namespace aoe::onnx
