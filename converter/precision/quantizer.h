// Rewrites a float model so that it runs in a mixture of precisions.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "converter/precision/calibration.h"
#include "converter/precision/mixture.h"
#include "converter/precision/rounding.h"

namespace aoe::precision {

/// A float model that can imitate the rounding of one layer or shortcut at a time, without being
/// compiled again.
struct ProbeModel {
  /// Positions among the model's inputs, whose `rounded_weights` turn one rounding on.
  struct Probe {
    std::size_t index = 0;  ///< Of the layer, or of the shortcut's activation.
    std::vector<std::size_t> switches;
    std::vector<std::size_t> weights;
  };

  graph::Model model;  ///< With every rounding off.
  std::vector<std::shared_ptr<const char>> rounded_weights;
  std::vector<Probe> layers;
  std::vector<Probe> shortcuts;
};

class Quantizer {
 public:
  Quantizer(const LayerGraph& network, Calibration calibration);

  /// Whether the layer's input was fit to be rounded in that way.
  [[nodiscard]] bool supports(std::size_t layer, Format format) const;
  /// Rounds the weights that the mixture needs, unless it has done so. Throws like `check_time`.
  void round_weights_for(const Mixture& mixture, const support::Deadline& deadline);

  /// These need the mixture's weights to have been rounded.
  [[nodiscard]] graph::Model build(const Mixture& mixture) const;
  /// A shortcut gets a probe if all its layers have static rounding.
  [[nodiscard]] ProbeModel build_probes(const Mixture& mixture) const;
  [[nodiscard]] const std::shared_ptr<const RoundedWeights>& weights(std::size_t layer,
                                                                     Format format) const;

  [[nodiscard]] const LayerGraph& network() const { return *network_; }
  [[nodiscard]] const ByteScales& scales(std::size_t activation, InputRounding rounding) const {
    const ActivationScales& both = calibration_.activations[activation];
    return rounding == InputRounding::Dynamic ? both.dynamic : both.fixed;
  }
  /// What the layer's weights are multiplied by in that format. Empty if nothing.
  [[nodiscard]] std::span<const float> input_scales(std::size_t layer, Format format) const;

 private:
  const LayerGraph* network_;
  Calibration calibration_;
  std::vector<std::array<std::shared_ptr<const RoundedWeights>, kFormats.size()>> weights_;
};

}  // namespace aoe::precision
