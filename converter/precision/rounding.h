// Rounds a layer's weights to integers, so that its outputs change as little as possible.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "converter/precision/layers.h"
#include "converter/precision/moments.h"

namespace aoe::precision {

struct RoundedWeights {
  std::vector<std::int8_t> values;  ///< [channels, terms]
  std::int64_t block = 0;           ///< The terms that share a scale.
  std::vector<float> scales;        ///< [blocks, channels]
  /// The layer's bias, less the mean error that rounding adds to each output.
  std::vector<float> bias;
};

/// Rounds to 4, 7 or 8 bits, after multiplying each weight by the scale of its input channel, if
/// there are `input_scales`.
RoundedWeights round_weights(const Layer& layer, const Moments& moments,
                             std::span<const float> input_scales, std::int64_t bits);

/// The float weights that give the same results, for an input that is not scaled.
std::vector<float> dequantized_weights(const Layer& layer, const RoundedWeights& rounded,
                                       std::span<const float> input_scales);

}  // namespace aoe::precision
