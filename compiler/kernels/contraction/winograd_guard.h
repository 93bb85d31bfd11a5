// Keeps a NaN, an infinity or a huge value inside its receptive field under Winograd's algorithm.
//
// Every result of a tile is a sum of all the tile's points, so its rounding error is in proportion
// to the largest point, however small the result itself is. The inverse transform therefore
// compares each pixel of results with the largest point. A tile with a pixel that is too small, or
// with a point that is not finite, is computed again by the direct algorithm, which is in this
// file.
#pragma once

#include <cstdint>

#include "compiler/kernels/contraction/winograd_transform.h"

namespace aoe::kernels {

/// How many times the largest point may exceed a pixel, if a point is the end of a chain of
/// `additions`. Results then stay within 1e-3 of the pixel's size.
double guard_ratio(std::int64_t additions);

/// For a convolution of `data` with `filter`, whose shape is [data's channels, result's channels,
/// 3, 3]. An input gradient takes the taps `reversed`.
Guard guard_convolution(ir::Builder& code, const Tiled& data, const Tiled& filter, bool reversed,
                        double ratio);

/// For a weight gradient that sums over `bands`. Vectors run along the channels of `data` if
/// `vectors_of_data`, and else along those of `gradient`.
Guard guard_weight_gradient(ir::Builder& code, const Tiled& data, const Tiled& gradient,
                            bool vectors_of_data, const ir::Range& bands, double ratio);

}  // namespace aoe::kernels
