// Bands of an image with one vector of channels in each pixel, whatever the image's layout. Where
// channels are not contiguous, a band passes through a task's scratch, transposed.
#pragma once

#include <functional>

#include "compiler/cpu/staging.h"

namespace aoe::kernels {

/// Some whole rows of some images of an [n, c, h, w] tensor, in one vector of channels.
struct Band {
  ir::Range images;
  ir::Expr channel;
  ir::Expr active;  ///< The channels in the vector.
  ir::Range rows;
};

/// Where a band's vectors are. Positions are those in the whole tensor.
struct Pixels {
  ir::Expr origin;
  std::int64_t image_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  [[nodiscard]] ir::Expr at(const ir::Expr& image, const ir::Expr& row,
                            const ir::Expr& column) const {
    return origin + image * image_stride + row * row_stride + column * column_stride;
  }
};

bool channels_contiguous(const graph::TensorType& type);
/// The lanes of the vector that starts at `channel`.
ir::Expr active_channels(ir::Builder& code, const ir::Expr& channel, std::int64_t channels);

Pixels read_band(ir::Builder& code, const Tensor& tensor, const Band& band);
/// `fill` must store every pixel of the band.
void write_band(ir::Builder& code, const Tensor& tensor, const Band& band,
                const std::function<void(const Pixels&)>& fill);

}  // namespace aoe::kernels
