// RoiAlign and MaxRoiPool.
#include <algorithm>

#include "runtime/host/sampling/samples.h"

namespace aoe::host {
namespace {

int64_t checked_image(int64_t index, int64_t count) {
  if (index < 0 || index >= count) refuse_index(index, count);
  return index;
}

struct RoiAligner {
  explicit RoiAligner(Node& node)
      : bins{node.integer("output_height", 1), node.integer("output_width", 1)},
        ratio(node.integer("sampling_ratio", 0)),
        scale(node.real("spatial_scale", 1)),
        greatest(node.choice("mode", {"avg", "max"}) == "max"),
        half_pixel(node.opset >= 16 &&
                   node.choice("coordinate_transformation_mode",
                               {"half_pixel", "output_half_pixel"}) == "half_pixel") {}

  /// The taps of each sample along one axis, bin after bin.
  [[nodiscard]] std::vector<Taps> axis_taps(double start, double end, int64_t count,
                                            int64_t size) const {
    constexpr double kMostSamples = 1 << 14;
    const double shift = half_pixel ? 0.5 : 0;
    // In float32, as the number of samples jumps where a bin is a whole number of pixels.
    const float first = static_cast<float>(start * scale) - static_cast<float>(shift);
    const float length = static_cast<float>(end * scale) - static_cast<float>(shift) - first;
    const double bin = (half_pixel ? length : std::max(length, 1.0F)) / static_cast<float>(count);
    const double each = ratio > 0 ? static_cast<double>(ratio) : std::max(std::ceil(bin), 0.0);
    require(std::isfinite(bin) && each * static_cast<double>(count) <= kMostSamples,
            "a region is not finite, or needs too many samples");
    std::vector<Taps> taps(static_cast<int64_t>(each) * count);
    const auto last = static_cast<double>(size - 1);
    for (std::size_t i = 0; i < taps.size(); ++i) {
      const double at = first + (static_cast<double>(i) + 0.5) * bin / each;
      if (at < -1 || at > last + 1) {
        if (greatest) taps[i].add(0, 0, size);
        continue;
      }
      taps[i] = linear_taps(std::clamp(at, 0.0, last), size);
      if (greatest && taps[i].count == 1) taps[i].add(size - 1, 0, size);
    }
    return taps;
  }

  void add_bins(Samples& samples, const double* box, const Dims& image) const {
    const std::vector<Taps> rows = axis_taps(box[1], box[3], bins[0], image[2]);
    const std::vector<Taps> columns = axis_taps(box[0], box[2], bins[1], image[3]);
    const int64_t down = std::ssize(rows) / bins[0];
    const int64_t across = std::ssize(columns) / bins[1];
    const double weight = greatest ? 1 : 1 / std::max(static_cast<double>(down * across), 1.0);
    for (int64_t bin = 0; bin < bins[0] * bins[1]; ++bin) {
      for (int64_t i = 0; i < down * across; ++i) {
        samples.add(std::array{rows[bin / bins[1] * down + i / across],
                               columns[bin % bins[1] * across + i % across]},
                    weight);
      }
      samples.end_point();
    }
  }

  void operator()(const Call& call) const {
    const Value x = as_reals(call.input(0, 4));
    const Dims images = call.integers(2);
    require(call.input(1).shape == Dims{std::ssize(images), 4},
            "it needs four coordinates and a batch index for each region");
    const std::vector<double> boxes = call.reals(1);
    const int64_t channels = x.shape[1];
    const Value y = allocate(x.type, {std::ssize(images), channels, bins[0], bins[1]});
    require(x.elements() > 0 || y.elements() == 0, "its images are empty");
    const auto align_regions = [&](int64_t region, int64_t end) {
      Samples samples({x.shape[2], x.shape[3]});
      for (; region < end; ++region, samples.clear()) {
        const int64_t image = checked_image(images[region], x.shape[0]);
        add_bins(samples, &boxes[4 * region], x.shape);
        for (int64_t c = 0; c < channels; ++c) {
          samples.read(x, (image * channels + c) * x.shape[2] * x.shape[3], y,
                       (region * channels + c) * bins[0] * bins[1], greatest);
        }
      }
    };
    if (y.elements() > 0)
      parallel_for(call.threading, std::ssize(images), 16 * product(y.shape, 1), align_regions);
    call.output(cast(y, call.input(0).type));
  }

  std::array<int64_t, 2> bins;
  int64_t ratio;
  double scale;
  bool greatest;
  bool half_pixel;
};

/// The pixels in [first, end) that one bin of `MaxRoiPool` covers.
std::pair<int64_t, int64_t> pooled_range(double from, double to, double scale, int64_t bin,
                                         int64_t bins, int64_t size) {
  const double start = std::round(bounded(static_cast<float>(from * scale)));
  const double end = std::round(bounded(static_cast<float>(to * scale)));
  const float step = static_cast<float>(std::max(end - start + 1, 1.0)) / static_cast<float>(bins);
  const auto pixel = [&](double offset) {
    return static_cast<int64_t>(std::clamp(start + offset, 0.0, static_cast<double>(size)));
  };
  return {pixel(std::floor(static_cast<float>(bin) * step)),
          pixel(std::ceil(static_cast<float>(bin + 1) * step))};
}

Compute max_roi_pool(Node& node) {
  const Dims bins = node.integers("pooled_shape");
  require(bins.size() == 2, "its pooled_shape must hold two sizes");
  return [=, scale = node.real("spatial_scale", 1)](const Call& call) {
    const Dims& image = call.input(0, 4).shape;
    require(call.input(1, 2).shape[1] == 5, "each region needs five numbers");
    const std::vector<double> pixels = call.reals(0);
    const std::vector<double> boxes = call.reals(1);
    const Value y = allocate(kDouble, {call.input(1).shape[0], image[1], bins[0], bins[1]});
    for (int64_t at = 0; double& result : y.as<double>()) {
      const int64_t plane = at / bins[1] / bins[0];
      const double* box = &boxes[plane / image[1] * 5];
      const int64_t sample = checked_image(static_cast<int64_t>(bounded(box[0])), image[0]);
      const auto [top, bottom] =
          pooled_range(box[2], box[4], scale, at / bins[1] % bins[0], bins[0], image[2]);
      const auto [left, right] =
          pooled_range(box[1], box[3], scale, at % bins[1], bins[1], image[3]);
      result = top < bottom && left < right ? -INFINITY : 0;
      for (int64_t row = top; row < bottom; ++row) {
        const int64_t line = ((sample * image[1] + plane % image[1]) * image[2] + row) * image[3];
        for (int64_t i = line + left; i < line + right; ++i) result = std::max(result, pixels[i]);
      }
      ++at;
    }
    call.output(cast(y, call.input(0).type));
  };
}

}  // namespace

void add_region_operators(Implementations& table) {
  table["MaxRoiPool"] = max_roi_pool;
  table["RoiAlign"] = [](Node& node) -> Compute { return RoiAligner(node); };
}

}  // namespace aoe::host
