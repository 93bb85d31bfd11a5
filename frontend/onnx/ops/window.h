// Reads the attributes that ONNX's convolutions and poolings share.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "frontend/decompositions/window.h"
#include "frontend/onnx/node_context.h"

namespace aoe::onnx {

using frontend::WindowAxis;

struct Window {
  std::vector<WindowAxis> axes;
  std::string_view auto_pad;

  [[nodiscard]] bool pads_automatically() const { return auto_pad.starts_with("SAME"); }
  /// Divides the padding between the two ends of an axis.
  void split_padding(WindowAxis& axis, std::int64_t total) const;
};

/// Reads a list of `count` integers. Each is at least `least`, which is also the default.
Dims window_list(AttributeReader& op, std::string_view name, std::size_t count, std::int64_t least);
/// Reads the window over the spatial axes of `image`. It does not yet apply auto_pad or set the
/// outputs.
Window read_window(AttributeReader& op, const Dims& image, const Dims& size);
/// Computes the pads and the output sizes of a convolution or a pooling.
void set_outputs(Window& window, bool round_up);
/// Reads the whole window of a pooling.
Window pooling_window(AttributeReader& op, const Dims& image);

}  // namespace aoe::onnx
