// A first pass over the samples finds each channel's range, from which `equalise` divides the
// rounding error between a tensor and the weights that read it. A second finds the clipping range
// with the least squared error.
#include "converter/precision/calibration.h"

#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "compiler/narrow_arithmetic.h"
#include "graph/quantization.h"
#include "graph/view.h"

namespace aoe::precision {
namespace {

constexpr double kByteSteps = 255;

using Floats = std::span<const float>;

/// The model with the activations as its outputs, each with its channels last.
graph::Model with_activations_as_outputs(const LayerGraph& network) {
  graph::Model model = network.folded.model;
  graph::Graph& graph = model.graph;
  graph.outputs.clear();
  for (const Activation& activation : network.activations) {
    graph::Dims order = graph::all_axes(graph.type(activation.value).rank());
    const auto axis = order.begin() + static_cast<std::ptrdiff_t>(activation.channel_axis);
    std::rotate(axis, axis + 1, order.end());
    const graph::ValueId id = graph::permute(graph, activation.value, order);
    graph.values[id].type = graph::contiguous(graph.type(id).shape);
    graph.outputs.push_back(id);
  }
  return model;
}

struct ChannelRanges {
  explicit ChannelRanges(std::size_t channels)
      : least(channels), most(channels), squares(channels), nonzero(channels) {}

  void add(Floats values) {
    for (std::size_t row = 0; row < values.size(); row += least.size(), ++rows) {
      for (std::size_t c = 0; c < least.size(); ++c) {
        const float value = values[row + c];
        least[c] = std::min(least[c], value);
        most[c] = std::max(most[c], value);
        squares[c] += value * value;
        nonzero[c] += value != 0 ? 1 : 0;
      }
    }
  }

  /// The least and the greatest of the values, once each is divided by its channel's scale.
  [[nodiscard]] std::pair<double, double> extremes(const std::vector<double>& scales) const {
    double low = 0;
    double high = 0;
    for (std::size_t c = 0; c < scales.size(); ++c) {
      low = std::min(low, least[c] / scales[c]);
      high = std::max(high, most[c] / scales[c]);
    }
    return {low, high};
  }

  [[nodiscard]] double energy() const {
    return std::accumulate(squares.begin(), squares.end(), 0.0) / rows;
  }

  std::vector<float> least, most;  ///< Both include zero.
  std::vector<double> squares, nonzero;
  double rows = 0;
};

/// What equalising needs to know about a layer that reads the tensor.
struct Reader {
  Reader(const Layer& its_layer, const Moments& moments, std::size_t inputs)
      : layer(&its_layer),
        group_inputs(its_layer.terms / its_layer.taps),
        largest(its_layer.channels * group_inputs),
        squares(inputs),
        variance(inputs) {
    for (std::size_t term = 0; term < moments.variance.size(); ++term) {
      variance[term / layer->taps] += moments.variance[term];
    }
    const float* weight = layer->weights.data();
    for (std::int64_t n = 0; n < layer->channels; ++n) {
      const std::int64_t first = layer->input_channel(n, 0);
      for (std::int64_t c = 0; c < group_inputs; ++c) {
        for (std::int64_t tap = 0; tap < layer->taps; ++tap, ++weight) {
          float& bound = largest[n * group_inputs + c];
          bound = std::max(bound, std::abs(*weight));
          squares[first + c] += *weight * *weight;
        }
      }
    }
    signal = std::inner_product(squares.begin(), squares.end(), variance.begin(), 0.0) /
             static_cast<double>(layer->taps);
  }

  /// The variance that rounding the scaled weights to ±`levels` adds to the layer's outputs.
  [[nodiscard]] double weight_noise(const std::vector<double>& scales, double levels) const {
    std::vector<double> group_variance(layer->groups);
    for (std::size_t c = 0; c < scales.size(); ++c) {
      group_variance[c / group_inputs] += variance[c] / (scales[c] * scales[c]);
    }
    double noise = 0;
    for (std::int64_t n = 0; n < layer->channels; ++n) {
      const std::int64_t first = layer->input_channel(n, 0);
      double bound = 0;
      for (std::int64_t c = 0; c < group_inputs; ++c) {
        bound = std::max(bound, largest[n * group_inputs + c] * scales[first + c]);
      }
      noise += bound * bound * group_variance[first / group_inputs];
    }
    return noise / (12 * levels * levels);
  }

  const Layer* layer;
  std::int64_t group_inputs;
  std::vector<float> largest;    ///< [channels, group_inputs]: the largest weight of the taps.
  std::vector<double> squares;   ///< For each input channel, the sum of its squared weights.
  std::vector<double> variance;  ///< For each input channel, summed over the taps.
  double signal = 0;             ///< The variance of the outputs, if the inputs were independent.
};

/// Raises each value by half the median. A channel that the samples hardly excite could otherwise
/// get a range that other inputs exceed many times over.
std::vector<double> with_headroom(std::vector<double> values) {
  std::vector<double> sorted = values;
  std::ranges::sort(sorted);
  const double headroom = std::max(sorted[sorted.size() / 2] / 2, sorted.back() / 256);
  for (double& value : values) value = headroom > 0 ? value + headroom : 1;
  return values;
}

/// Some rows of a matmul's input, from which to estimate the error of dynamic rounding.
class RowSample {
 public:
  explicit RowSample(std::size_t channels) : channels_(channels) {}

  void add(Floats values, std::size_t most_rows) {
    const std::size_t rows = values.size() / channels_;
    const std::size_t stride = (rows + most_rows - 1) / most_rows;
    for (std::size_t row = calls_++ % stride; row < rows; row += stride) {
      std::ranges::copy(values.subspan(row * channels_, channels_), std::back_inserter(values_));
    }
  }

  [[nodiscard]] bool empty() const { return values_.empty(); }

  /// The zero point that suits the scaled rows, and the mean square of the steps that it gives.
  [[nodiscard]] std::pair<std::uint8_t, double> fit(const std::vector<double>& scales) const {
    std::vector<std::pair<double, double>> reaches(values_.size() / channels_);
    double below = 0;
    double both = std::numeric_limits<double>::min();
    for (std::size_t row = 0; row < reaches.size(); ++row) {
      auto& [down, up] = reaches[row];
      for (std::size_t c = 0; c < channels_; ++c) {
        const double value = values_[row * channels_ + c] / scales[c];
        down = std::max(down, -value);
        up = std::max(up, value);
      }
      below += down;
      both += down + up;
    }
    // Other rows may have values of a sign that these lack.
    const double zero = std::clamp(std::round(below / both * kByteSteps), 8.0, kByteSteps - 8);
    double squares = 0;
    for (const auto& [down, up] : reaches)
      squares += std::pow(std::max(down / zero, up / (kByteSteps - zero)), 2);
    return {static_cast<std::uint8_t>(zero), squares / static_cast<double>(reaches.size())};
  }

 private:
  std::size_t channels_;
  std::size_t calls_ = 0;
  std::vector<float> values_;
};

/// Empty unless every scale is usual.
ByteScales byte_scales(const std::vector<double>& scales, double factor, std::uint8_t zero) {
  ByteScales chosen{.zero = zero};
  for (const double scale : scales) {
    if (!graph::is_usual_scale(scale * factor)) return {};
    chosen.scales.push_back(static_cast<float>(scale * factor));
  }
  return chosen;
}

/// Chooses the scales of one activation.
class ScaleChooser {
 public:
  explicit ScaleChooser(const Activation& activation)
      : activation_(&activation), ranges_(activation.channels), rows_(activation.channels) {}

  /// Keeps up to `most_rows` rows for dynamic rounding.
  void add_to_ranges(Floats values, std::size_t most_rows) {
    ranges_.add(values);
    if (most_rows > 0) rows_.add(values, most_rows);
  }

  /// Tries scales of the form range^α / weight^β, which move the differences between channels from
  /// the tensor into the weights (SmoothQuant), and keeps those with the least estimated error.
  /// Dynamic rounding moves less, since an outlier then harms only its own row.
  void equalise(const LayerGraph& network, const std::vector<Moments>& moments, double levels) {
    constexpr auto kExponents = std::to_array<std::pair<double, double>>(
        {{0, 0}, {0.25, 0}, {0.5, 0}, {0.75, 0}, {1, 0}, {0.5, 0.25}, {0.5, 0.5}, {0.75, 0.25}});
    if (!std::isnormal(ranges_.energy())) return;
    const std::size_t channels = ranges_.least.size();
    std::vector<Reader> readers;
    importance_.assign(channels, activation_->has_shortcut ? 1 / ranges_.energy() : 0);
    std::vector<double> range(channels);
    std::vector<double> weight(channels);
    for (const std::size_t l : activation_->readers) {
      Reader& reader = readers.emplace_back(network.layers[l], moments[l], channels);
      if (!std::isnormal(reader.signal)) reader.signal = 1;
      for (std::size_t c = 0; c < channels; ++c) {
        importance_[c] += reader.squares[c] / reader.signal;
        weight[c] = std::sqrt(weight[c] * weight[c] + reader.squares[c] / reader.signal);
        range[c] = std::max(-ranges_.least[c], ranges_.most[c]);
      }
    }
    range = with_headroom(std::move(range));
    weight = with_headroom(std::move(weight));
    double least_error = std::numeric_limits<double>::infinity();
    double least_dynamic_error = least_error;
    for (const auto& [alpha, beta] : kExponents) {
      std::vector<double> scales(channels);
      for (std::size_t c = 0; c < channels; ++c) {
        scales[c] = std::pow(range[c], alpha) / std::pow(weight[c], beta);
      }
      double in_weights = 0;
      for (const Reader& reader : readers)
        in_weights += reader.weight_noise(scales, levels) / reader.signal;
      const auto error_with = [&](double squared_step) {
        return in_weights + rounding_noise(scales) * squared_step;
      };
      const auto [low, high] = ranges_.extremes(scales);
      if (const double error = error_with(std::pow((high - low) / kByteSteps, 2));
          error < least_error) {
        least_error = error;
        scales_ = scales;
      }
      if (rows_.empty()) continue;
      if (const auto [zero, squared_step] = rows_.fit(scales);
          error_with(squared_step) < least_dynamic_error) {
        least_dynamic_error = error_with(squared_step);
        dynamic_ = byte_scales(scales, 1, zero);
      }
    }
    std::tie(low_, high_) = ranges_.extremes(scales_);
  }

  void add_to_histogram(Floats values) {
    if (scales_.empty()) return;
    const std::size_t channels = scales_.size();
    const double bins_per_unit = kBins / (high_ - low_);
    std::vector<double> inverse(channels);
    std::vector<double> mass(channels);
    for (std::size_t c = 0; c < channels; ++c) {
      inverse[c] = 1 / scales_[c];
      mass[c] = importance_[c] * scales_[c] * scales_[c];
    }
    for (std::size_t row = 0; row < values.size(); row += channels) {
      for (std::size_t c = 0; c < channels; ++c) {
        const double value = values[row + c] * inverse[c];
        const auto bin = static_cast<std::int64_t>((value - low_) * bins_per_unit);
        // Zero is exact.
        histogram_[std::clamp<std::int64_t>(bin, 0, kBins - 1)] += value != 0 ? mass[c] : 0;
      }
    }
  }

  [[nodiscard]] ActivationScales finish() const {
    if (scales_.empty()) return {};
    const auto [low, high] = clipping_range();
    const double step = (high - low) / kByteSteps;
    return {byte_scales(scales_, step, static_cast<std::uint8_t>(std::lround(-low / step))),
            dynamic_};
  }

 private:
  static constexpr std::int64_t kBins = 1024;

  /// The relative variance that rounding the scaled values to integers causes in the readers.
  [[nodiscard]] double rounding_noise(const std::vector<double>& scales) const {
    double noise = 0;
    for (std::size_t c = 0; c < scales.size(); ++c) {
      noise += importance_[c] * scales[c] * scales[c] * ranges_.nonzero[c] / ranges_.rows;
    }
    return noise / 12;
  }

  [[nodiscard]] double clipping_error(double low, double high) const {
    // Clipping errs in one direction, so later sums do not average it out as they do rounding.
    constexpr double kClippingWeight = 4;
    const double rounding = std::pow((high - low) / kByteSteps, 2) / 12;
    double error = 0;
    for (std::int64_t bin = 0; bin < kBins; ++bin) {
      const double value = low_ + (static_cast<double>(bin) + 0.5) * (high_ - low_) / kBins;
      const double excess = value - std::clamp(value, low, high);
      error += histogram_[bin] * (rounding + kClippingWeight * excess * excess);
    }
    return error;
  }

  /// Shrinks each end in turn for as long as that lowers the error.
  [[nodiscard]] std::pair<double, double> clipping_range() const {
    constexpr double kShrink = 0.97;
    double low = low_;
    double high = high_;
    while (clipping_error(low, high * kShrink) < clipping_error(low, high)) high *= kShrink;
    while (clipping_error(low * kShrink, high) < clipping_error(low, high)) low *= kShrink;
    return {low, high};
  }

  const Activation* activation_;
  ChannelRanges ranges_;
  RowSample rows_;
  ByteScales dynamic_;
  std::vector<double> scales_;
  /// For each channel, the relative variance that noise of variance 1 causes in the readers.
  std::vector<double> importance_;
  double low_ = 0, high_ = 0;  ///< The extremes of the scaled values.
  std::vector<double> histogram_ = std::vector<double>(kBins);
};

}  // namespace

Calibration calibrate(const LayerGraph& network, std::span<const Sample> samples,
                      ModelCompiler& compiler, const support::Deadline& deadline) {
  // Several times `kCovarianceBlock`, over all the samples.
  constexpr std::int64_t kRowsForMoments = 2048;
  constexpr std::size_t kRowsForDynamic = 512;
  const CompiledModel model = compiler.compile(with_activations_as_outputs(network), deadline);
  Outputs tensors;
  const auto values_of = [&](std::size_t a) {
    return Floats(reinterpret_cast<const float*>(tensors[a].data()),
                  tensors[a].size() / sizeof(float));
  };
  const auto in_parallel = [&](std::size_t count, const std::function<void(std::size_t)>& work) {
    tbb::parallel_for(std::size_t{0}, count, [&](std::size_t i) {
      if (!deadline.passed()) work(i);
    });
    check_time(deadline);
  };

  std::vector<ScaleChooser> choosers(network.activations.begin(), network.activations.end());
  std::vector<MomentsMeter> meters;
  meters.reserve(network.layers.size());
  for (const Layer& layer : network.layers) meters.emplace_back(network.graph(), layer);
  for (const Sample& sample : samples) {
    model.run(sample, tensors);
    in_parallel(choosers.size(), [&](std::size_t a) {
      const bool for_matmuls = !network.layers[network.activations[a].readers.front()].is_conv;
      choosers[a].add_to_ranges(values_of(a),
                                for_matmuls ? kRowsForDynamic / samples.size() + 1 : 0);
    });
    in_parallel(meters.size(), [&](std::size_t l) {
      meters[l].add(values_of(network.layers[l].input).data(),
                    kRowsForMoments / std::ssize(samples) + 1);
    });
  }
  Calibration calibration;
  for (MomentsMeter& meter : meters) calibration.layers.push_back(std::move(meter).finish());

  const double levels = compiler::gains_from_7_bit_weights(compiler.target().chip) ? 64 : 127;
  in_parallel(choosers.size(),
              [&](std::size_t a) { choosers[a].equalise(network, calibration.layers, levels); });
  for (const Sample& sample : samples) {
    model.run(sample, tensors);
    in_parallel(choosers.size(),
                [&](std::size_t a) { choosers[a].add_to_histogram(values_of(a)); });
  }
  for (const ScaleChooser& chooser : choosers) calibration.activations.push_back(chooser.finish());
  return calibration;
}

}  // namespace aoe::precision
