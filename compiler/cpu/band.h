// Gives access to a band (a few rows) of an image as one vector of channels for each pixel. If the
// image's channels are not contiguous, the band is transposed through the task's scratch.
#pragma once

#include <functional>

#include "compiler/cpu/copy_stages.h"

namespace aoe::compiler::cpu {

/// A range of rows in a range of images of an [n, c, h, w] tensor, for one vector of channels.
struct Band {
  ir::Range images;
  ir::Expr channel;
  ir::Expr active;  ///< The number of lanes that hold channels.
  ir::Range rows;
};

/// Addresses a band's vectors by their position in the whole tensor.
struct Pixels {
  ir::Expr origin;
  ir::Expr image_stride;
  ir::Expr row_stride;
  ir::Expr column_stride;

  [[nodiscard]] ir::Expr at(const ir::Expr& image, const ir::Expr& row,
                            const ir::Expr& column) const {
    return origin + image * image_stride + row * row_stride + column * column_stride;
  }
};

bool channels_contiguous(const graph::TensorType& type);
/// The number of valid lanes in the vector that starts at `channel`.
ir::Expr active_channels(ir::Builder& code, const ir::Expr& channel, std::int64_t channels);

Pixels read_band(ir::Builder& code, const Tensor& tensor, const Band& band);
/// `fill` must store every pixel of the band.
void write_band(ir::Builder& code, const Tensor& tensor, const Band& band,
                const std::function<void(const Pixels&)>& fill);

}  // namespace aoe::compiler::cpu
