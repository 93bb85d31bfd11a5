// Which pixels of its input each pixel of a `resample` reads.
//
// Resampling is separable, so each spatial axis is described alone. Coordinates are computed in
// float32, as in PyTorch, because their rounding decides which pixel is the nearest.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace aoe::graph {

/// The values of the attribute `mode`, which are part of stored keys. For output `i`:
enum class ResampleMode : std::uint8_t {
  Nearest,        ///< The input ⌊i · step⌋.
  NearestExact,   ///< The input ⌊(i + ½) · step⌋.
  Linear,         ///< The two inputs around (i + ½) · step − ½.
  LinearCorners,  ///< The two inputs around i · step.
  Area,           ///< The mean of the inputs that the output overlaps. It ignores the step.
};

std::string_view mode_name(ResampleMode mode);
/// The attribute that holds the step along a spatial axis: "step0" for the first. A step of 0
/// stands for inputs / outputs, or with `LinearCorners` for the ratio of their last positions.
std::string step_attribute(std::size_t axis);

Attributes resampling_attributes(ResampleMode mode, const std::vector<float>& steps);

struct ResampledAxis {
  struct Tap {
    std::int64_t input = 0;
    double weight = 1;
  };

  ResampleMode mode = ResampleMode::Nearest;
  std::int64_t inputs = 1;
  std::int64_t outputs = 1;
  float step = 1;
  bool step_follows_sizes = false;

  /// Whether each output is the input at its own position.
  [[nodiscard]] bool unchanged() const { return inputs == outputs && step == 1; }
  [[nodiscard]] bool linear() const {
    return mode == ResampleMode::Linear || mode == ResampleMode::LinearCorners;
  }
  /// Beyond the input's ends, the taps read its first or last pixel.
  [[nodiscard]] std::vector<Tap> taps(std::int64_t output) const;
};

inline bool is_resampling(const Node& node) {
  return node.op == Opcode::Resample || node.op == Opcode::ResampleGrad;
}
/// The spatial axes of a `resample`. Its gradient is described by the forward operator.
std::vector<ResampledAxis> resampled_axes(const Graph& graph, const Node& node);

}  // namespace aoe::graph
