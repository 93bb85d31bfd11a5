// Runs the float model on samples, and chooses how each layer's input is rounded to bytes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "converter/precision/layers.h"
#include "converter/precision/moments.h"
#include "converter/precision/runner.h"

namespace aoe::precision {

/// A byte is round(x / scale) + zero. Each channel has its own scale, and the layers that read the
/// bytes multiply their weights by it.
struct ByteScales {
  /// Empty if the tensor cannot be rounded: it was not finite, or was always zero.
  std::vector<float> scales;
  std::uint8_t zero = 0;
};

struct ActivationScales {
  ByteScales fixed;
  ByteScales dynamic;  ///< Each row is then scaled again, to fill the bytes.
};

struct Calibration {
  std::vector<ActivationScales> activations;
  std::vector<Moments> layers;
};

/// Throws like `check_time`.
Calibration calibrate(const LayerGraph& network, std::span<const Sample> samples,
                      ModelCompiler& compiler, const support::Deadline& deadline);

}  // namespace aoe::precision
