// Terms are rounded in turn, and the error of each is made up for in the later terms that are
// correlated with it. This is GPTQ (Frantar et al., 2022), within blocks of the covariance.
#include "converter/precision/rounding.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "graph/quantization.h"

namespace aoe::precision {
namespace {

using Eigen::MatrixXf;
using Eigen::VectorXf;
using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// For each term of each group, the scale of the input channel that it reads.
VectorXf term_scales(const Layer& layer, std::span<const float> input_scales) {
  VectorXf scales = VectorXf::Ones(layer.groups * layer.terms);
  for (std::int64_t i = 0; !input_scales.empty() && i < scales.size(); ++i) {
    scales[i] = input_scales[i / layer.taps];
  }
  return scales;
}

/// Column j holds, above the diagonal, how much of each earlier term's error goes to term j.
/// `rows` is how many the covariance was estimated from.
MatrixXf error_feedback(const MatrixXf& covariance, std::int64_t rows) {
  constexpr float kDamping = 0.01F;
  const std::int64_t size = covariance.rows();
  // Few rows show correlations that other inputs will not have, so shrink towards the diagonal.
  const float trust = static_cast<float>(2 * rows) / static_cast<float>(2 * rows + size);
  const float mean = covariance.diagonal().mean();
  if (!std::isnormal(mean) || mean < 0) return MatrixXf::Zero(size, size);
  MatrixXf damped = covariance.selfadjointView<Eigen::Lower>();
  damped *= trust / mean;
  damped.diagonal() = covariance.diagonal().array() / mean + kDamping;
  // Factoring in reverse order gives C = U·Uᵀ with U upper triangular, and no inverse is needed.
  const Eigen::LLT<MatrixXf> factors(damped.reverse().eval());
  const MatrixXf upper = MatrixXf(factors.matrixL()).reverse();
  if (factors.info() != Eigen::Success || !upper.allFinite()) return MatrixXf::Zero(size, size);
  return upper * upper.diagonal().cwiseInverse().asDiagonal();
}

float scale_for(float least, float most, graph::IntegerRange range) {
  const float scale =
      std::max(most / static_cast<float>(range.most), least / static_cast<float>(range.least));
  return graph::is_usual_scale(scale) ? scale : 1;
}

}  // namespace

RoundedWeights round_weights(const Layer& layer, const Moments& moments,
                             std::span<const float> input_scales, std::int64_t bits) {
  const graph::IntegerRange range = graph::weight_range(graph::DType::Int8, bits);
  const std::int64_t block = bits == 4 ? kWeightBlock : layer.terms;
  const std::int64_t blocks = (layer.terms + block - 1) / block;
  RoundedWeights rounded{std::vector<std::int8_t>(layer.weights.size()), block,
                         std::vector<float>(blocks * layer.channels), layer.bias};
  const VectorXf all_factors = term_scales(layer, input_scales);
  const std::int64_t outputs = layer.channels / layer.groups;
  auto covariance = moments.covariances.begin();
  for (std::int64_t group = 0; group < layer.groups; ++group) {
    const std::int64_t first = group * outputs;
    const auto factors = all_factors.segment(group * layer.terms, layer.terms);
    const Eigen::Map<const RowMajor> weights(&layer.weights[first * layer.terms], outputs,
                                             layer.terms);
    auto scales = Eigen::Map<MatrixXf>(rounded.scales.data(), layer.channels, blocks)
                      .middleRows(first, outputs);
    for (std::int64_t n = 0; n < outputs; ++n) {
      const VectorXf row = weights.row(n).transpose().cwiseProduct(factors);
      for (std::int64_t b = 0; b < blocks; ++b) {
        const auto part = row.segment(b * block, std::min(block, layer.terms - b * block));
        scales(n, b) = scale_for(part.minCoeff(), part.maxCoeff(), range);
      }
    }
    for (std::int64_t start = 0; start < layer.terms; start += kCovarianceBlock, ++covariance) {
      const std::int64_t size = std::min(kCovarianceBlock, layer.terms - start);
      const VectorXf inverse = factors.segment(start, size).cwiseInverse();
      const MatrixXf feedback = error_feedback(
          inverse.asDiagonal() * Eigen::Map<const MatrixXf>(covariance->data(), size, size) *
              inverse.asDiagonal(),
          moments.rows);
      // Each column holds its term's weights until it is rounded, and then their errors.
      MatrixXf errors = weights.middleCols(start, size) * factors.segment(start, size).asDiagonal();
      VectorXf wanted(outputs);
      for (std::int64_t j = 0; j < size; ++j) {
        wanted = errors.col(j);
        wanted.noalias() += errors.leftCols(j) * feedback.col(j).head(j);
        const float mean = moments.mean[group * layer.terms + start + j] * inverse[j];
        for (std::int64_t n = 0; n < outputs; ++n) {
          const float scale = scales(n, (start + j) / block);
          const float value =
              std::clamp(std::rint(wanted[n] / scale), static_cast<float>(range.least),
                         static_cast<float>(range.most));
          rounded.values[(first + n) * layer.terms + start + j] = static_cast<std::int8_t>(value);
          errors(n, j) -= value * scale;
          if (std::isfinite(mean)) rounded.bias[first + n] += errors(n, j) * mean;
        }
      }
    }
  }
  return rounded;
}

std::vector<float> dequantized_weights(const Layer& layer, const RoundedWeights& rounded,
                                       std::span<const float> input_scales) {
  const VectorXf inverse = term_scales(layer, input_scales).cwiseInverse();
  std::vector<float> weights(rounded.values.size());
  for (std::int64_t n = 0; n < layer.channels; ++n) {
    const std::int64_t first_term = layer.input_channel(n, 0) * layer.taps;
    for (std::int64_t start = 0; start < layer.terms; start += rounded.block) {
      const float scale = rounded.scales[start / rounded.block * layer.channels + n];
      for (std::int64_t k = start; k < std::min(start + rounded.block, layer.terms); ++k) {
        const std::int64_t at = n * layer.terms + k;
        weights[at] = static_cast<float>(rounded.values[at]) * scale * inverse[first_term + k];
      }
    }
  }
  return weights;
}

}  // namespace aoe::precision
