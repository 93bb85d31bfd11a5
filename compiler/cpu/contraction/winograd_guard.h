// Computes the tiles that fail `OutlierCheck` again, by the direct algorithm.
#pragma once

#include <cstdint>

#include "compiler/cpu/contraction/winograd_transform.h"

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
