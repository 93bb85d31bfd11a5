// Resize and Upsample, one axis after the other, through tables of indices and weights.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/ops/quantized_operands.h"
#include "graph/composites.h"

namespace aoe::onnx {
namespace {

struct ResizedAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  double scale = 1;
  double crop_begin = 0;
  double crop_end = 1;
};

class ResizeConverter {
 public:
  /// Upsample is Resize as it was in opset 10.
  ResizeConverter(NodeContext& op, bool legacy) : op_(op), b_(op.builder), legacy_(legacy) {
    mode_ = legacy ? op.choice("mode", {"nearest", "linear"})
                   : op.choice("mode", {"nearest", "linear", "cubic"});
    for (const std::int64_t size : b_.shape(op.input(0))) axes_.push_back({size, size});
    if (legacy) {
      scale(axis_range(0, axes_.size()), op.opset < 9 ? op.reals("scales") : op.known_reals(1));
    } else {
      read_filter();
      read_geometry();
    }
  }

  ValueId run() {
    const ValueId x = op_.input(0);
    if (mode_ == "nearest") return resized(x);
    if (!graph::is_byte(b_.dtype(x))) return resized(op_.float_input(0));
    return through_floats(b_, x, [&](ValueId floats) { return resized(floats); });
  }

 private:
  /// A filter with at most this many taps is unrolled into one fused sum.
  static constexpr std::int64_t kUnrolledTaps = 4;

  ValueId resized(ValueId x) {
    Dims repeats(axes_.size(), 1);
    // Resize the innermost axis first, while the tensor is still small, because it is the most
    // costly.
    for (std::size_t axis = axes_.size(); axis-- > 0;) {
      const ResizedAxis& s = axes_[axis];
      if (s.output == s.input && s.scale == 1 && s.crop_begin == 0 && s.crop_end == 1) continue;
      require(s.input > 0 || s.output == 0, "it cannot resize an empty axis");
      std::vector<double> sources(s.output);
      for (std::int64_t i = 0; i < s.output; ++i) sources[i] = source(s, static_cast<double>(i));
      x = mode_ == "nearest" ? nearest(x, axis, sources, repeats[axis])
                             : interpolate(x, axis, sources);
      if (coordinates_ == "tf_crop_and_resize") crops_.emplace_back(axis, std::move(sources));
    }
    x = repeat(b_, x, repeats, Repeat::Elements);
    for (auto& [axis, sources] : crops_) {
      const auto last = static_cast<double>(axes_[axis].input - 1);
      for (double& coordinate : sources) coordinate = coordinate >= 0 && coordinate <= last ? 1 : 0;
      const ValueId inside = b_.along(b_.floats(sources), axis, axes_.size());
      x = b_.map(Opcode::Where, {inside, x, b_.number(outside_)}, b_.dtype(x));
    }
    return x;
  }

  void read_filter() {
    coordinates_ =
        op_.choice("coordinate_transformation_mode",
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    rounding_ =
        op_.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    cubic_a_ = op_.real("cubic_coeff_a", -0.75);
    outside_ = op_.real("extrapolation_value", 0);
    exclude_outside_ = op_.flag("exclude_outside");
    antialias_ = op_.flag("antialias");
  }

  void read_geometry() {
    const Dims axes = wrap_axes(op_.integers("axes", axis_range(0, axes_.size())), axes_.size());
    const auto given = [&](std::size_t i) { return op_.has(i) && b_.elements(op_.input(i)) > 0; };
    if (given(1) && coordinates_ == "tf_crop_and_resize") {
      const std::vector<double> roi = op_.known_reals(1);
      require(roi.size() == 2 * axes.size(), "its roi needs two numbers for each axis");
      for (std::size_t i = 0; i < axes.size(); ++i) {
        require(std::isfinite(roi[i] + roi[axes.size() + i]), "its roi must be finite");
        axes_[axes[i]].crop_begin = roi[i];
        axes_[axes[i]].crop_end = roi[axes.size() + i];
      }
    }
    const std::string_view policy =
        op_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    require(given(2) != given(3), "it needs either scales or sizes");
    if (given(2)) return scale(axes, op_.known_reals(2));
    const Dims sizes = op_.known_integers(3);
    require(sizes.size() == axes.size(), "it needs one size for each axis");
    std::vector<double> scales;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const auto input = static_cast<double>(axes_[axes[i]].input);
      scales.push_back(sizes[i] == axes_[axes[i]].input ? 1
                                                        : static_cast<double>(sizes[i]) / input);
    }
    for (std::size_t i = 0; i < axes.size(); ++i) {
      ResizedAxis& s = axes_[axes[i]];
      if (policy == "stretch") {
        set(s, scales[i], static_cast<double>(sizes[i]));
        continue;
      }
      const double common =
          policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
      set(s, common, std::round(common * static_cast<double>(s.input)));
    }
  }

  void scale(const Dims& axes, const std::vector<double>& scales) {
    require(scales.size() == axes.size(), "it needs one scale for each axis");
    for (std::size_t i = 0; i < axes.size(); ++i) {
      ResizedAxis& s = axes_[axes[i]];
      // Multiply in float32, where 10 × 0.7 is exactly 7.
      set(s, scales[i], std::floor(static_cast<float>(scales[i] * static_cast<double>(s.input))));
    }
  }

  static void set(ResizedAxis& s, double scale, double output) {
    require(scale > 0 && output >= 0 && (scale == 1 || output <= kMaxAxisTable),
            "its scales or sizes are not positive, or too large");
    s.scale = scale;
    if (scale != 1) s.output = static_cast<std::int64_t>(output);
  }

  /// The input coordinate of output element `i`.
  [[nodiscard]] double source(const ResizedAxis& s, double i) const {
    const auto input = static_cast<double>(s.input);
    const auto output = static_cast<double>(s.output);
    if (coordinates_ == "asymmetric") return i / s.scale;
    if (coordinates_ == "tf_half_pixel_for_nn") return (i + 0.5) / s.scale;
    if (coordinates_ == "align_corners") return s.output > 1 ? i * (input - 1) / (output - 1) : 0;
    if (coordinates_ == "tf_crop_and_resize") {
      const double span = (s.crop_end - s.crop_begin) * (input - 1);
      return s.crop_begin * (input - 1) + (s.output > 1 ? i * span / (output - 1) : span / 2);
    }
    if (coordinates_ == "pytorch_half_pixel" && s.output == 1) return 0;
    const double shift =
        coordinates_ == "half_pixel_symmetric" ? (input - output / s.scale) / 2 : 0;
    return shift + (i + 0.5) / s.scale - 0.5;
  }

  [[nodiscard]] double rounded(double coordinate, double scale) const {
    // Other runtimes divide in float32, which usually rounds a nearly whole coordinate to an
    // integer.
    coordinate = static_cast<float>(coordinate);
    if (rounding_ == "ceil" || (legacy_ && scale < 1)) return std::ceil(coordinate);
    if (rounding_ == "floor") return std::floor(coordinate);
    return rounding_ == "round_prefer_ceil" ? std::floor(coordinate + 0.5)
                                            : std::ceil(coordinate - 0.5);
  }

  static std::int64_t clamped(double coordinate, const ResizedAxis& s) {
    return static_cast<std::int64_t>(std::clamp(coordinate, 0.0, static_cast<double>(s.input - 1)));
  }

  /// If every element is simply repeated, this sets `repeats` and returns `x` unchanged.
  ValueId nearest(ValueId x, std::size_t axis, const std::vector<double>& sources,
                  std::int64_t& repeats) {
    const ResizedAxis& s = axes_[axis];
    Dims indices;
    const std::int64_t times = s.output > 0 && s.output % s.input == 0 ? s.output / s.input : 0;
    bool repeating = times > 0;
    for (const double coordinate : sources) {
      const std::int64_t index = clamped(rounded(coordinate, s.scale), s);
      repeating = repeating && index == std::ssize(indices) / times;
      indices.push_back(index);
    }
    if (repeating) repeats = times;
    return repeating ? x : b_.select(x, axis, indices);
  }

  [[nodiscard]] double filter_weight(double distance) const {
    const double t = std::abs(distance);
    if (mode_ == "linear") return std::max(1 - t, 0.0);
    if (t <= 1) return ((cubic_a_ + 2) * t - cubic_a_ - 3) * t * t + 1;
    return t < 2 ? cubic_a_ * (t - 1) * (t - 2) * (t - 2) : 0;
  }

  ValueId interpolate(ValueId x, std::size_t axis, const std::vector<double>& sources) {
    const ResizedAxis& s = axes_[axis];
    if (sources.empty()) return b_.select(x, axis, {});
    const double compression = antialias_ ? std::min(s.scale, 1.0) : 1;
    const double radius = std::ceil((mode_ == "linear" ? 1 : 2) / compression);
    require(2 * radius * static_cast<double>(s.output) <= 4 * kMaxAxisTable,
            "its filter is too wide");
    const auto taps = static_cast<std::int64_t>(2 * radius);
    Dims indices(taps * s.output);
    std::vector<double> weights(indices.size());
    for (std::int64_t i = 0; i < s.output; ++i) {
      double total = 0;
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const double at = std::floor(sources[i]) - radius + 1 + static_cast<double>(tap);
        const bool dropped = exclude_outside_ && (at < 0 || at >= static_cast<double>(s.input));
        indices[tap * s.output + i] = clamped(at, s);
        total += weights[tap * s.output + i] =
            dropped ? 0 : filter_weight((at - sources[i]) * compression);
      }
      for (std::int64_t tap = 0; tap < taps && total != 0; ++tap)
        weights[tap * s.output + i] /= total;
    }
    const auto term = [&](std::int64_t first, std::int64_t last) {
      const ValueId factors = b_.floats({weights.begin() + first, weights.begin() + last});
      return b_.map(Opcode::Mul,
                    {b_.select(x, axis, {indices.begin() + first, indices.begin() + last}),
                     b_.along(factors, axis, axes_.size())});
    };
    if (taps <= kUnrolledTaps) {
      ValueId y = term(0, s.output);
      for (std::int64_t tap = 1; tap < taps; ++tap) {
        y = b_.map(Opcode::Add, {y, term(tap * s.output, (tap + 1) * s.output)});
      }
      return y;
    }
    Dims shape = b_.shape(x);
    shape[axis] = s.output;
    const auto along = static_cast<std::int64_t>(axis);
    shape.insert(shape.begin() + along, taps);
    const ValueId terms = b_.reshape(term(0, taps * s.output), shape);
    return squeeze(b_, graph::sum(b_.graph, terms, {along}), {along});
  }

  NodeContext& op_;
  ModelBuilder& b_;
  bool legacy_;
  std::string_view mode_;
  std::string_view coordinates_ = "asymmetric";
  std::string_view rounding_ = "floor";
  double cubic_a_ = 0;
  double outside_ = 0;
  bool exclude_outside_ = false;
  bool antialias_ = false;
  std::vector<ResizedAxis> axes_;
  std::vector<std::pair<std::size_t, std::vector<double>>> crops_;
};

}  // namespace

void add_resize_rules(Rules& rules) {
  rules["Resize"] = {[](NodeContext& op) { op.output(ResizeConverter(op, op.opset < 11).run()); }};
  rules["Upsample"] = {[](NodeContext& op) { op.output(ResizeConverter(op, true).run()); }};
}

}  // namespace aoe::onnx
