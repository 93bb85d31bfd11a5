// A choice of precision for a whole model.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "converter/precision/layers.h"

namespace aoe::precision {

struct Mixture {
  std::vector<Format> formats;  ///< One for each layer.
  /// For each activation: whether its residual additions and poolings may read its bytes.
  std::vector<bool> byte_shortcuts;

  bool operator==(const Mixture&) const = default;
};

/// The formats besides float32 that each layer may have.
using FormatLists = std::vector<std::vector<Format>>;

/// Gives `format` to each layer that may have it, and float32 to the rest.
Mixture uniform_mixture(const FormatLists& allowed, std::size_t activations, Format format);
bool is_all_float32(const Mixture& mixture);

/// Whether the kernels that compute activation `index` write only bytes, so that no conversion runs
/// between them and its readers.
bool stays_in_bytes(const Activation& activation, std::size_t index, const Mixture& mixture);

/// "40 layers in int8, 14 in float32"
std::string describe(const Mixture& mixture);

}  // namespace aoe::precision
