// The mean and covariance of the terms that a layer's sums read.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "converter/precision/layers.h"

namespace aoe::precision {

/// Covariance is kept only within runs of this many terms, which bounds its time and memory. It is
/// a multiple of 9, for 3×3 filters, and of `kWeightBlock`.
inline constexpr std::int64_t kCovarianceBlock = 288;

struct Moments {
  std::int64_t rows = 0;        ///< How many they were taken from.
  std::vector<float> mean;      ///< [groups, terms]
  std::vector<float> variance;  ///< [groups, terms]
  /// For each group in turn, a column-major matrix for each run of its terms. Only the lower
  /// triangle is set.
  std::vector<std::vector<float>> covariances;
};

class MomentsMeter {
 public:
  MomentsMeter(const graph::Graph& graph, const Layer& layer) : graph_(&graph), layer_(&layer) {}

  /// Takes up to `most_rows` random rows of the product. `input` has its channels last.
  void add(const float* input, std::int64_t most_rows);
  [[nodiscard]] Moments finish() &&;

 private:
  void read_row(const float* input, std::int64_t row, float* terms) const;

  const graph::Graph* graph_;
  const Layer* layer_;
  std::minstd_rand random_;
  /// The first sample's mean. The sums are of differences from it, so that they do not cancel.
  std::vector<float> shift_;
  Moments sums_;
};

}  // namespace aoe::precision
