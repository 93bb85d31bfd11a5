#include "frontend/onnx/ops/resize_plan.h"

#include <algorithm>
#include <cmath>

#include "frontend/decompositions/axes.h"

namespace aoe::onnx {
namespace {

using frontend::require;

/// Limits the memory of one axis's table.
constexpr double kMaxResizeTable = 1 << 28;

/// Reads a string whose options are in the order of the enumerators.
template <class Enum>
Enum read_enum(AttributeReader& node, std::string_view name,
               std::initializer_list<std::string_view> options) {
  return static_cast<Enum>(std::ranges::find(options, node.choice(name, options)) -
                           options.begin());
}

void set_scale(ResizedAxis& s, double scale, double output) {
  require(s.input > 0 || output == 0, "it cannot resize an empty axis");
  require((scale > 0 || output == 0) && scale >= 0 && output >= 0 &&
              (scale == 1 || output <= kMaxResizeTable),
          "its scales or sizes are not positive, or too large");
  s.scale = scale;
  if (scale != 1) s.output = static_cast<std::int64_t>(output);
}

std::int64_t clamped(double coordinate, const ResizedAxis& s) {
  return static_cast<std::int64_t>(std::clamp(coordinate, 0.0, static_cast<double>(s.input - 1)));
}

}  // namespace

double cubic_weight(double distance, double a) {
  const double t = distance;
  if (t <= 1) return ((a + 2) * t - a - 3) * t * t + 1;
  return t < 2 ? a * (t - 1) * (t - 2) * (t - 2) : 0;
}

ResizePlan::ResizePlan(AttributeReader& node, bool legacy) : legacy_(legacy) {
  radius_ = legacy ? read_enum<int>(node, "mode", {"nearest", "linear"})
                   : read_enum<int>(node, "mode", {"nearest", "linear", "cubic"});
  if (legacy) return;
  coordinates_ = read_enum<Coordinates>(
      node, "coordinate_transformation_mode",
      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
       "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  nearest_ = read_enum<Nearest>(node, "nearest_mode",
                                {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  aspect_ =
      read_enum<Aspect>(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (node.has("axes")) axes_ = node.integers("axes");
  cubic_a_ = node.real("cubic_coeff_a", -0.75);
  outside_ = node.real("extrapolation_value", 0);
  exclude_outside_ = node.flag("exclude_outside");
  antialias_ = node.flag("antialias");
}

std::vector<ResizedAxis> ResizePlan::axes(const Dims& shape, const ResizeOperands& given) const {
  std::vector<ResizedAxis> all;
  for (const std::int64_t size : shape) all.push_back({size, size});
  const Dims listed =
      axes_ ? frontend::wrap_axes(*axes_, shape.size()) : frontend::axis_range(0, shape.size());
  const auto& [roi, scales, sizes] = given;
  if (crops() && !roi.empty()) {
    require(roi.size() == 2 * listed.size(), "its roi needs two numbers for each axis");
    for (std::size_t i = 0; i < listed.size(); ++i) {
      require(std::abs(roi[i]) + std::abs(roi[listed.size() + i]) < 0x1p128,
              "its roi must be finite");
      all[listed[i]].crop_begin = roi[i];
      all[listed[i]].crop_end = roi[listed.size() + i];
    }
  }
  require(scales.empty() != sizes.empty(), "it needs either scales or sizes");
  if (scales.empty()) {
    fit_sizes(all, listed, sizes);
    return all;
  }
  require(scales.size() == listed.size(), "it needs one scale for each axis");
  for (std::size_t i = 0; i < listed.size(); ++i) {
    ResizedAxis& s = all[listed[i]];
    require(scales[i] > 0, "its scales or sizes are not positive, or too large");
    // Multiply in float32, where 10 × 0.7 is exactly 7.
    set_scale(s, scales[i],
              std::floor(static_cast<float>(scales[i] * static_cast<double>(s.input))));
  }
  return all;
}

void ResizePlan::fit_sizes(std::vector<ResizedAxis>& all, const Dims& listed,
                           const Dims& sizes) const {
  require(sizes.size() == listed.size(), "it needs one size for each axis");
  std::vector<double> scales;
  for (std::size_t i = 0; i < listed.size(); ++i) {
    const std::int64_t input = all[listed[i]].input;
    scales.push_back(
        sizes[i] == input ? 1 : static_cast<double>(sizes[i]) / static_cast<double>(input));
  }
  const double common =
      aspect_ == Aspect::NotLarger ? std::ranges::min(scales) : std::ranges::max(scales);
  for (std::size_t i = 0; i < listed.size(); ++i) {
    ResizedAxis& s = all[listed[i]];
    if (aspect_ == Aspect::Stretch) {
      set_scale(s, scales[i], static_cast<double>(sizes[i]));
    } else {
      set_scale(s, common, std::round(common * static_cast<double>(s.input)));
    }
  }
}

/// The input coordinate of an output element.
double ResizePlan::source(const ResizedAxis& s, std::int64_t output_index) const {
  const auto i = static_cast<double>(output_index);
  const auto input = static_cast<double>(s.input);
  const auto output = static_cast<double>(s.output);
  if (coordinates_ == Coordinates::Asymmetric) return i / s.scale;
  if (coordinates_ == Coordinates::TensorFlow) return (i + 0.5) / s.scale;
  if (coordinates_ == Coordinates::Corners)
    return s.output > 1 ? i * (input - 1) / (output - 1) : 0;
  if (crops()) {
    const double span = (s.crop_end - s.crop_begin) * (input - 1);
    return s.crop_begin * (input - 1) + (s.output > 1 ? i * span / (output - 1) : span / 2);
  }
  if (coordinates_ == Coordinates::PyTorch && s.output == 1) return 0;
  const double shift = coordinates_ == Coordinates::Symmetric ? (input - output / s.scale) / 2 : 0;
  return shift + (i + 0.5) / s.scale - 0.5;
}

double ResizePlan::rounded(double coordinate, double scale) const {
  // Other runtimes divide in float32, which usually rounds a nearly whole coordinate to an integer.
  coordinate = static_cast<float>(coordinate);
  if (nearest_ == Nearest::Ceil || (legacy_ && scale < 1)) return std::ceil(coordinate);
  if (nearest_ == Nearest::Floor) return std::floor(coordinate);
  return nearest_ == Nearest::PreferCeil ? std::floor(coordinate + 0.5)
                                         : std::ceil(coordinate - 0.5);
}

ResizeTable ResizePlan::table(const ResizedAxis& s) const {
  ResizeTable table;
  if (is_nearest() || s.output == 0) {
    table.indices.resize(s.output);
    for (std::int64_t i = 0; i < s.output; ++i)
      table.indices[i] = clamped(rounded(source(s, i), s.scale), s);
    return table;
  }
  const double compression = antialias_ ? std::min(s.scale, 1.0) : 1;
  const double radius = std::ceil(radius_ / compression);
  require(2 * radius * static_cast<double>(s.output) <= kMaxResizeTable, "its filter is too wide");
  table.taps = static_cast<std::int64_t>(2 * radius);
  table.indices.resize(table.taps * s.output);
  table.weights.resize(table.indices.size());
  for (std::int64_t i = 0; i < s.output; ++i) {
    const double centre = source(s, i);
    double at = std::floor(centre) - radius;
    double total = 0;
    for (std::size_t entry = i; entry < table.indices.size(); entry += s.output) {
      table.indices[entry] = clamped(++at, s);
      if (exclude_outside_ && (at < 0 || at >= static_cast<double>(s.input))) continue;
      const double distance = std::abs(at - centre) * compression;
      total += table.weights[entry] =
          radius_ == 1 ? std::max(1 - distance, 0.0) : cubic_weight(distance, cubic_a_);
    }
    for (std::size_t entry = i; entry < table.indices.size() && total != 0; entry += s.output)
      table.weights[entry] /= total;
  }
  return table;
}

std::vector<double> ResizePlan::inside(const ResizedAxis& s) const {
  std::vector<double> marks(s.output);
  for (std::int64_t i = 0; i < s.output; ++i) {
    const double coordinate = source(s, i);
    marks[i] = coordinate >= 0 && coordinate <= static_cast<double>(s.input - 1) ? 1 : 0;
  }
  return marks;
}

}  // namespace aoe::onnx
