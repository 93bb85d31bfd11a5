// Recomputes the tiles that fail `OutlierCheck` by the direct algorithm.
#pragma once

#include <cstdint>

#include "compiler/analysis/window.h"
#include "compiler/cpu/contraction/winograd/transform.h"

namespace aoe::compiler::cpu::contraction {

/// The factor by which the largest point may exceed a result, if each point took `additions`
/// consecutive additions. It keeps a result's error below 1e-3 of its pixel's magnitude.
double guard_ratio(std::int64_t additions);

/// The guard for a convolution of `data` with `filter`, whose shape is [data's channels, result's
/// channels, 3, 3] in each plane. For an input gradient, the taps are `reversed`. `planes` says
/// which planes of the data each plane of the result reads.
OutlierGuard guard_convolution(ir::Builder& code, const TiledImage& data, const TiledImage& filter,
                               const analysis::WindowAxis& planes, bool reversed, double ratio);

/// The guard for a weight gradient that sums over `bands`. Vectors run along the channels of `data`
/// if `vectors_of_data`, and otherwise along those of `gradient`. Of a volume, `bands` counts the
/// planes of slabs that have `slab_bands` bands. Of an open image, it counts tiles.
OutlierGuard guard_weight_gradient(ir::Builder& code, const TiledImage& data,
                                   const TiledImage& gradient, bool vectors_of_data,
                                   const analysis::WindowAxis& planes, const ir::Range& bands,
                                   std::int64_t slab_bands, double ratio);

}  // namespace aoe::compiler::cpu::contraction
