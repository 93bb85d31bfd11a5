// Resize and Upsample, one axis after the other, through tables of indices and weights.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "frontend/onnx/ops/layout.h"
#include "graph/composites.h"

namespace aoe::onnx {
namespace {

struct Stretch {
  std::int64_t input = 1;
  std::int64_t output = 1;
  double scale = 1;
  double crop_begin = 0;
  double crop_end = 1;
};

class Resizer {
 public:
  /// Upsample is Resize as it was in opset 10.
  Resizer(Op& op, bool old) : op_(op), d_(op.draft), old_(old) {
    mode_ = old ? op.choice("mode", {"nearest", "linear"})
                : op.choice("mode", {"nearest", "linear", "cubic"});
    for (const std::int64_t size : d_.shape(op.input(0))) axes_.push_back({size, size});
    if (old) {
      scale(axis_range(0, axes_.size()), op.opset < 9 ? op.reals("scales") : op.known_reals(1));
    } else {
      read_filter();
      read_geometry();
    }
  }

  ValueId run() {
    ValueId x = op_.input(0);
    if (mode_ != "nearest") op_.float_input(0);
    Dims repeats(axes_.size(), 1);
    // The innermost axis is the costly one, so it goes while the tensor is still small.
    for (std::size_t axis = axes_.size(); axis-- > 0;) {
      const Stretch& s = axes_[axis];
      if (s.output == s.input && s.scale == 1 && s.crop_begin == 0 && s.crop_end == 1) continue;
      require(s.input > 0 || s.output == 0, "it cannot resize an empty axis");
      std::vector<double> places(s.output);
      for (std::int64_t i = 0; i < s.output; ++i) places[i] = source(s, static_cast<double>(i));
      x = mode_ == "nearest" ? nearest(x, axis, places, repeats[axis]) : blended(x, axis, places);
      if (coordinates_ == "tf_crop_and_resize") crops_.emplace_back(axis, std::move(places));
    }
    x = repeated(d_, x, repeats, Repeat::Elements);
    for (auto& [axis, places] : crops_) {
      const auto last = static_cast<double>(axes_[axis].input - 1);
      for (double& place : places) place = place >= 0 && place <= last ? 1 : 0;
      const ValueId inside = d_.along(d_.floats(places), axis, axes_.size());
      x = d_.map(Opcode::Where, {inside, x, d_.number(outside_)}, d_.dtype(x));
    }
    return x;
  }

 private:
  /// Up to here, each tap is a term of one fused sum.
  static constexpr std::int64_t kUnrolledTaps = 4;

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
    const Dims axes = axes_of(op_.integers("axes", axis_range(0, axes_.size())), axes_.size());
    const auto given = [&](std::size_t i) { return op_.has(i) && d_.elements(op_.input(i)) > 0; };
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
      Stretch& s = axes_[axes[i]];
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
      Stretch& s = axes_[axes[i]];
      // In float32, where 10 times 0.7 is 7.
      set(s, scales[i], std::floor(static_cast<float>(scales[i] * static_cast<double>(s.input))));
    }
  }

  static void set(Stretch& s, double scale, double output) {
    require(scale > 0 && output >= 0 && (scale == 1 || output <= kMaxAxisTable),
            "its scales or sizes are not positive, or too large");
    s.scale = scale;
    if (scale != 1) s.output = static_cast<std::int64_t>(output);
  }

  /// Where in the input output `i` lies.
  [[nodiscard]] double source(const Stretch& s, double i) const {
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

  [[nodiscard]] double rounded(double place, double scale) const {
    // Runtimes divide in float32, where a place that should be whole mostly is.
    place = static_cast<float>(place);
    if (rounding_ == "ceil" || (old_ && scale < 1)) return std::ceil(place);
    if (rounding_ == "floor") return std::floor(place);
    return rounding_ == "round_prefer_ceil" ? std::floor(place + 0.5) : std::ceil(place - 0.5);
  }

  static std::int64_t clamped(double place, const Stretch& s) {
    return static_cast<std::int64_t>(std::clamp(place, 0.0, static_cast<double>(s.input - 1)));
  }

  /// Where each element is only repeated, it sets `repeats` and leaves `x` alone.
  ValueId nearest(ValueId x, std::size_t axis, const std::vector<double>& places,
                  std::int64_t& repeats) {
    const Stretch& s = axes_[axis];
    Dims indices;
    const std::int64_t times = s.output > 0 && s.output % s.input == 0 ? s.output / s.input : 0;
    bool repeating = times > 0;
    for (const double place : places) {
      const std::int64_t index = clamped(rounded(place, s.scale), s);
      repeating = repeating && index == std::ssize(indices) / times;
      indices.push_back(index);
    }
    if (repeating) repeats = times;
    return repeating ? x : d_.select(x, axis, indices);
  }

  [[nodiscard]] double filter_weight(double distance) const {
    const double t = std::abs(distance);
    if (mode_ == "linear") return std::max(1 - t, 0.0);
    if (t <= 1) return ((cubic_a_ + 2) * t - cubic_a_ - 3) * t * t + 1;
    return t < 2 ? cubic_a_ * (t - 1) * (t - 2) * (t - 2) : 0;
  }

  ValueId blended(ValueId x, std::size_t axis, const std::vector<double>& places) {
    const Stretch& s = axes_[axis];
    if (places.empty()) return d_.select(x, axis, {});
    const double squeeze = antialias_ ? std::min(s.scale, 1.0) : 1;
    const double radius = std::ceil((mode_ == "linear" ? 1 : 2) / squeeze);
    require(2 * radius * static_cast<double>(s.output) <= 4 * kMaxAxisTable,
            "its filter is too wide");
    const auto taps = static_cast<std::int64_t>(2 * radius);
    Dims indices(taps * s.output);
    std::vector<double> weights(indices.size());
    for (std::int64_t i = 0; i < s.output; ++i) {
      double total = 0;
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const double at = std::floor(places[i]) - radius + 1 + static_cast<double>(tap);
        const bool dropped = exclude_outside_ && (at < 0 || at >= static_cast<double>(s.input));
        indices[tap * s.output + i] = clamped(at, s);
        total += weights[tap * s.output + i] =
            dropped ? 0 : filter_weight((at - places[i]) * squeeze);
      }
      for (std::int64_t tap = 0; tap < taps && total != 0; ++tap)
        weights[tap * s.output + i] /= total;
    }
    const auto term = [&](std::int64_t first, std::int64_t last) {
      const ValueId factors = d_.floats({weights.begin() + first, weights.begin() + last});
      return d_.map(Opcode::Mul,
                    {d_.select(x, axis, {indices.begin() + first, indices.begin() + last}),
                     d_.along(factors, axis, axes_.size())});
    };
    if (taps <= kUnrolledTaps) {
      ValueId y = term(0, s.output);
      for (std::int64_t tap = 1; tap < taps; ++tap) {
        y = d_.map(Opcode::Add, {y, term(tap * s.output, (tap + 1) * s.output)});
      }
      return y;
    }
    Dims shape = d_.shape(x);
    shape[axis] = s.output;
    const auto along = static_cast<std::int64_t>(axis);
    shape.insert(shape.begin() + along, taps);
    const ValueId terms = d_.reshape(term(0, taps * s.output), shape);
    return without_axes(d_, graph::sum(d_.graph, terms, {along}), {along});
  }

  Op& op_;
  Draft& d_;
  bool old_;
  std::string_view mode_;
  std::string_view coordinates_ = "asymmetric";
  std::string_view rounding_ = "floor";
  double cubic_a_ = 0;
  double outside_ = 0;
  bool exclude_outside_ = false;
  bool antialias_ = false;
  std::vector<Stretch> axes_;
  std::vector<std::pair<std::size_t, std::vector<double>>> crops_;
};

}  // namespace

void add_resize_rules(Rules& rules) {
  rules["Resize"] = {[](Op& op) { op.output(Resizer(op, op.opset < 11).run()); }};
  rules["Upsample"] = {[](Op& op) { op.output(Resizer(op, true).run()); }};
}

}  // namespace aoe::onnx
