// Convolutions, poolings and resizing, on images whose sizes are open.
#pragma once

#include "converter/regions/values.h"

namespace aoe::regions {

struct WindowAxis {
  Extent input;
  Extent output;
  /// The padding that `auto_pad` asks for, if it is SAME_UPPER or SAME_LOWER.
  Extent before;
  Extent after;

  [[nodiscard]] bool has_open_padding() const { return !before.constant() || !after.constant(); }
};

/// The spatial axes of a convolution or pooling of an image of that shape. Returns nothing for any
/// other node, and for one whose attributes its rule will refuse.
std::optional<std::vector<WindowAxis>> read_window(const NodeDef& node, const Values& values,
                                                   const Extents& image);

/// If the padding of a Conv or MaxPool depends on an open size, has the host pad its input.
void pad_explicitly(NodeDef& node, const NodeWriter& out, const SizeSolver& sizes);

/// Kernels keep images channels-last, and the host's tensors are row-major. So if the host resizes
/// an image, this writes that between two transposes, which cost nothing. Returns whether it did.
bool resize_channels_last(const NodeDef& node, const NodeWriter& out, const SizeSolver& sizes);

}  // namespace aoe::regions
