#include "graph/analysis/resampling.h"

#include <algorithm>
#include <array>

namespace aoe::graph {

std::string_view mode_name(ResampleMode mode) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"nearest", "nearest_exact", "linear", "linear_corners", "area"});
  return kNames.at(static_cast<std::size_t>(mode));
}

std::string step_attribute(std::size_t axis) { return "step" + std::to_string(axis); }

Attributes resampling_attributes(ResampleMode mode, const std::vector<float>& steps) {
  Attributes attributes{{"mode", Dims{static_cast<std::int64_t>(mode)}}};
  for (std::size_t axis = 0; axis < steps.size(); ++axis)
    attributes[step_attribute(axis)] = static_cast<double>(steps[axis]);
  return attributes;
}

std::vector<ResampledAxis::Tap> ResampledAxis::taps(std::int64_t output) const {
  if (unchanged()) return {{output}};
  if (mode == ResampleMode::Area) {
    const std::int64_t first = output * inputs / outputs;
    const std::int64_t end = ((output + 1) * inputs + outputs - 1) / outputs;
    std::vector<Tap> all;
    for (std::int64_t i = first; i < end; ++i)
      all.push_back({i, 1 / static_cast<double>(end - first)});
    return all;
  }
  const bool centred = mode == ResampleMode::NearestExact || mode == ResampleMode::Linear;
  float place = (static_cast<float>(output) + (centred ? 0.5F : 0.0F)) * step;
  if (mode == ResampleMode::Linear) place = std::max(place - 0.5F, 0.0F);
  const std::int64_t first = std::min(static_cast<std::int64_t>(place), inputs - 1);
  if (!linear()) return {{first}};
  const double share = std::min(place - static_cast<float>(first), 1.0F);
  return {{first, 1 - share}, {std::min(first + 1, inputs - 1), share}};
}

std::vector<ResampledAxis> resampled_axes(const Graph& graph, const Node& node) {
  const bool gradient = node.op == Opcode::ResampleGrad;
  const Dims& input = graph.type(gradient ? node.outputs[0] : node.inputs[0]).shape;
  const Dims& output = graph.type(gradient ? node.inputs[0] : node.outputs[0]).shape;
  std::vector<ResampledAxis> axes;
  for (std::size_t axis = 2; axis < input.size(); ++axis) {
    ResampledAxis& along = axes.emplace_back(
        ResampledAxis{static_cast<ResampleMode>(node.ints("mode")[0]), input[axis], output[axis],
                      static_cast<float>(node.real(step_attribute(axis - 2)))});
    along.step_follows_sizes = along.step == 0;
    if (!along.step_follows_sizes) continue;
    const bool corners = along.mode == ResampleMode::LinearCorners && along.inputs != along.outputs;
    const std::int64_t less = corners ? 1 : 0;
    along.step = static_cast<float>(along.inputs - less) /
                 static_cast<float>(std::max<std::int64_t>(along.outputs - less, 1));
  }
  return axes;
}

}  // namespace aoe::graph
