#include "search/gaussian_process.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <numbers>

namespace aoe::search {
namespace {

// Single precision doubles the speed, and the noise floor keeps the matrices well enough
// conditioned for it.
using Matrix = Eigen::MatrixXf;
using Vector = Eigen::VectorXf;
using Array = Eigen::ArrayXf;
using Eigen::Index;

// The priors.
constexpr float kMean = 0.4F;
constexpr float kMeanVariance = 0.02F;
constexpr float kSignalVariance = 0.2F;
constexpr float kNoiseVariance = 0.001F;
/// As a share of the signal's variance.
constexpr float kNoiseFloor = 0.0005F;
// How strongly the hyperparameters are pulled toward their priors, and the optimiser's settings.
constexpr float kOffsetPrecision = 3;
constexpr float kLargestOffset = 4;
constexpr float kStepSize = 0.2F;
constexpr float kGradientMemory = 0.8F;

/// A row for each point, so that a loop over points reads one coordinate contiguously.
Matrix to_matrix(const Points& points, std::size_t width) {
  return Eigen::Map<const Matrix>(points.data(), static_cast<Index>(width),
                                  static_cast<Index>(points.size() / width))
      .transpose();
}

struct GaussianKernel {
  explicit GaussianKernel(const Hyperparameters& from) {
    const std::size_t width = from.coordinates.size();
    for (std::size_t c = 0; c < width; ++c) {
      weights.push_back(static_cast<float>(from.coordinates[c].weight) * std::exp(from.offsets[c]));
      // Whole numbers that differ do so by at least 1, so this cap tests for equality.
      caps.push_back(from.coordinates[c].categorical ? 1.0F : 1e9F);
    }
    signal = kSignalVariance * std::exp(from.offsets[width]);
    noise = kNoiseFloor * signal + kNoiseVariance * std::exp(from.offsets[width + 1]);
  }

  /// The signal's covariance between a row of `to` and each of the first `count` rows of `from`.
  [[nodiscard]] Array signal_covariance(const Matrix& from, Index count, const Matrix& to,
                                        Index row) const {
    Array sum = Array::Zero(count);
    for (Index c = 0; c < from.cols(); ++c) {
      sum += weights[c] * (from.col(c).head(count).array() - to(row, c)).square().min(caps[c]);
    }
    // The cap keeps products out of the subnormal range, where arithmetic is very slow.
    return signal * (-sum.min(20.0F)).exp();
  }

  /// The covariance between a row of `to` and each row of `from`.
  [[nodiscard]] Vector covariance(const Matrix& from, const Matrix& to, Index row) const {
    return kMeanVariance + signal_covariance(from, from.rows(), to, row);
  }

  [[nodiscard]] float variance() const { return kMeanVariance + signal; }

  std::vector<float> weights;
  std::vector<float> caps;
  float signal = 0;
  float noise = 0;
};

/// The known points under one kernel. Only the upper triangles are filled.
struct Fit {
  Fit(const GaussianKernel& kernel, const Matrix& points, const Vector& residuals)
      : shape(Matrix::Zero(points.rows(), points.rows())) {
    for (Index i = 0; i < points.rows(); ++i) {
      shape.col(i).head(i + 1) = kernel.signal_covariance(points, i + 1, points, i);
    }
    Matrix covariance = shape.transpose().array() + kMeanVariance;
    covariance.diagonal().array() += kernel.noise;
    factor.compute(covariance);
    coefficients = factor.solve(residuals);
  }

  Matrix shape;  ///< The signal's part of the covariance.
  Eigen::LLT<Matrix> factor;
  Vector coefficients;
};

/// The gradient of the log marginal likelihood with respect to each offset.
std::vector<float> likelihood_gradient(const GaussianKernel& kernel, const Matrix& points,
                                       const Fit& fit) {
  const Index count = points.rows();
  const Index width = points.cols();
  const Matrix inverse = fit.factor.solve(Matrix::Identity(count, count));
  std::vector<float> gradient(width + 2);
  for (Index i = 0; i < count; ++i) {
    const float own = fit.coefficients[i] * fit.coefficients[i] - inverse(i, i);
    const Vector surprise = fit.coefficients[i] * fit.coefficients.head(i) - inverse.col(i).head(i);
    const Array slope = -surprise.array() * fit.shape.col(i).head(i).array();
    for (Index c = 0; c < width; ++c) {
      const auto gaps = (points.col(c).head(i).array() - points(i, c)).square().min(kernel.caps[c]);
      gradient[c] += kernel.weights[c] * (slope * gaps).sum();
    }
    gradient[width] += surprise.dot(fit.shape.col(i).head(i)) + own * kernel.signal / 2;
    gradient[width + 1] += own * (kernel.noise - kNoiseFloor * kernel.signal) / 2;
  }
  return gradient;
}

/// One step of RMSProp on the log posterior.
void ascend(Hyperparameters& at, const std::vector<float>& likelihood) {
  for (std::size_t i = 0; i < at.offsets.size(); ++i) {
    const float gradient = likelihood[i] - kOffsetPrecision * at.offsets[i];
    float& square = at.gradient_squares[i];
    square = kGradientMemory * square + (1 - kGradientMemory) * gradient * gradient;
    const float step = kStepSize * gradient / std::sqrt(square + 0.1F);
    at.offsets[i] = std::clamp(at.offsets[i] + step, -kLargestOffset, kLargestOffset);
  }
}

Prediction prediction_of(float mean, float variance) {
  return {mean, std::sqrt(std::max(variance, 1e-8F))};
}

}  // namespace

double expected_improvement(const Prediction& prediction, double target) {
  const double z = (prediction.mean - target) / prediction.deviation;
  const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const double mass = std::erfc(-z / std::numbers::sqrt2) / 2;
  return std::max(0.0, prediction.deviation * (z * mass + density));
}

struct GaussianProcess::Posterior {
  struct Projection {
    Vector means;
    Vector variances;
    /// The dot product of two columns is the covariance that the known points explain.
    Matrix explained;
  };

  [[nodiscard]] Projection project(const Matrix& others) const {
    Matrix cross(points.rows(), others.rows());
    for (Index i = 0; i < others.rows(); ++i) cross.col(i) = kernel.covariance(points, others, i);
    Vector means = (cross.transpose() * fit.coefficients).array() + kMean;
    fit.factor.matrixL().solveInPlace(cross);
    Vector variances = kernel.variance() - cross.colwise().squaredNorm().transpose().array();
    return {std::move(means), std::move(variances), std::move(cross)};
  }

  GaussianKernel kernel;
  Matrix points;
  Fit fit;
  double best_mean = 0;
};

GaussianProcess::GaussianProcess(const Points& points, const std::vector<float>& values,
                                 Hyperparameters& hyperparameters, int steps) {
  const std::size_t width = hyperparameters.coordinates.size();
  hyperparameters.offsets.resize(width + 2);
  hyperparameters.gradient_squares.resize(width + 2);
  const Matrix known = to_matrix(points, width);
  const Vector residuals = Eigen::Map<const Array>(values.data(), known.rows()) - kMean;
  for (int step = 0; step < steps; ++step) {
    const GaussianKernel kernel{hyperparameters};
    ascend(hyperparameters, likelihood_gradient(kernel, known, Fit{kernel, known, residuals}));
  }
  const GaussianKernel kernel{hyperparameters};
  Fit fit{kernel, known, residuals};
  const double best = kMean + (residuals - kernel.noise * fit.coefficients).maxCoeff();
  posterior_ = std::make_unique<Posterior>(Posterior{kernel, known, std::move(fit), best});
}

GaussianProcess::~GaussianProcess() = default;

double GaussianProcess::best_mean() const { return posterior_->best_mean; }

std::vector<Prediction> GaussianProcess::predict(const Points& points) const {
  if (points.empty()) return {};
  const auto projection = posterior_->project(to_matrix(points, posterior_->kernel.weights.size()));
  std::vector<Prediction> predictions;
  predictions.reserve(projection.means.size());
  for (Index i = 0; i < projection.means.size(); ++i) {
    predictions.push_back(prediction_of(projection.means[i], projection.variances[i]));
  }
  return predictions;
}

std::vector<std::size_t> GaussianProcess::choose(const Points& points,
                                                 const std::vector<double>& margins) const {
  if (points.empty()) return {};
  const GaussianKernel& kernel = posterior_->kernel;
  const Matrix options = to_matrix(points, kernel.weights.size());
  auto [means, variances, explained] = posterior_->project(options);
  std::vector<std::size_t> chosen;
  std::vector<Vector> updates;  // The columns that the choices add to the Cholesky factor.
  std::vector<bool> taken(options.rows());
  double target = best_mean();
  while (chosen.size() < std::min(margins.size(), taken.size())) {
    Index best = 0;
    double most = -1;
    for (Index i = 0; i < options.rows(); ++i) {
      if (taken[i]) continue;
      const double gain = expected_improvement(prediction_of(means[i], variances[i]),
                                               target + margins[chosen.size()]);
      if (gain <= most) continue;
      most = gain;
      best = i;
    }
    chosen.push_back(best);
    taken[best] = true;
    target = std::max<double>(target, means[best]);

    Vector update =
        kernel.covariance(options, options, best) - explained.transpose() * explained.col(best);
    for (const Vector& earlier : updates) update -= earlier[best] * earlier;
    update /= std::sqrt(std::max(variances[best], 0.0F) + kernel.noise);
    variances -= update.cwiseAbs2();
    updates.push_back(std::move(update));
  }
  return chosen;
}

}  // namespace aoe::search
