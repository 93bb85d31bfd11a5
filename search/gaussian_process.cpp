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
constexpr float kMean = 0.2F;
constexpr float kMeanVariance = 0.02F;
constexpr float kSignalVariance = 0.1F;
constexpr float kNoiseVariance = 0.002F;
constexpr float kNoiseFloor = 0.0001F;
// How strongly the hyperparameters are pulled toward their priors, and the optimiser's settings.
constexpr float kOffsetPrecision = 1;
constexpr float kLargestOffset = 4;
constexpr float kStepSize = 0.2F;
constexpr float kGradientMemory = 0.8F;

constexpr float kRoot3 = std::numbers::sqrt3_v<float>;

/// A row for each point, so that a loop over points reads one coordinate contiguously.
Matrix to_matrix(const Points& points, std::size_t width) {
  return Eigen::Map<const Matrix>(points.data(), static_cast<Index>(width),
                                  static_cast<Index>(points.size() / width))
      .transpose();
}

struct MaternKernel {
  explicit MaternKernel(const Hyperparameters& from) {
    const std::size_t width = from.coordinates.size();
    for (std::size_t c = 0; c < width; ++c) {
      weights.push_back(static_cast<float>(from.coordinates[c].weight) * std::exp(from.offsets[c]));
      // Whole numbers that differ do so by at least 1, so this cap tests for equality.
      caps.push_back(from.coordinates[c].categorical ? 1.0F : 1e9F);
    }
    signal = kSignalVariance * std::exp(from.offsets[width]);
    noise = kNoiseFloor + kNoiseVariance * std::exp(from.offsets[width + 1]);
  }

  /// √3 × the distance from a row of `to` to each of the first `count` rows of `from`.
  [[nodiscard]] Array scaled_distance(const Matrix& from, Index count, const Matrix& to,
                                      Index row) const {
    Array sum = Array::Zero(count);
    for (Index c = 0; c < from.cols(); ++c) {
      sum += weights[c] * (from.col(c).head(count).array() - to(row, c)).square().min(caps[c]);
    }
    return kRoot3 * sum.sqrt();
  }

  /// The covariance between a row of `to` and each row of `from`.
  [[nodiscard]] Vector covariance(const Matrix& from, const Matrix& to, Index row) const {
    const Array r = scaled_distance(from, from.rows(), to, row);
    return kMeanVariance + signal * (1 + r) * (-r).exp();
  }

  [[nodiscard]] float variance() const { return kMeanVariance + signal; }

  std::vector<float> weights;
  std::vector<float> caps;
  float signal = 0;
  float noise = 0;
};

/// The known points under one kernel. Only the upper triangles are filled.
struct Fit {
  Fit(const MaternKernel& kernel, const Matrix& points, const Vector& residuals)
      : shape(Matrix::Zero(points.rows(), points.rows())), decay(shape) {
    for (Index i = 0; i < points.rows(); ++i) {
      const Array r = kernel.scaled_distance(points, i + 1, points, i);
      decay.col(i).head(i + 1) = kernel.signal * (-r).exp();
      shape.col(i).head(i + 1) = (1 + r) * decay.col(i).head(i + 1).array();
    }
    Matrix covariance = shape.transpose().array() + kMeanVariance;
    covariance.diagonal().array() += kernel.noise;
    factor.compute(covariance);
    coefficients = factor.solve(residuals);
  }

  Matrix shape;  ///< The Matérn term of the covariance.
  Matrix decay;  ///< Its exponential factor, which is also its slope.
  Eigen::LLT<Matrix> factor;
  Vector coefficients;
};

/// The gradient of the log marginal likelihood with respect to each offset.
std::vector<float> likelihood_gradient(const MaternKernel& kernel, const Matrix& points,
                                       const Fit& fit) {
  const Index count = points.rows();
  const Index width = points.cols();
  const Matrix inverse = fit.factor.solve(Matrix::Identity(count, count));
  std::vector<float> gradient(width + 2);
  for (Index i = 0; i < count; ++i) {
    const float own = fit.coefficients[i] * fit.coefficients[i] - inverse(i, i);
    const Vector surprise = fit.coefficients[i] * fit.coefficients.head(i) - inverse.col(i).head(i);
    const Array slope = -1.5F * surprise.array() * fit.decay.col(i).head(i).array();
    for (Index c = 0; c < width; ++c) {
      const auto gaps = (points.col(c).head(i).array() - points(i, c)).square().min(kernel.caps[c]);
      gradient[c] += kernel.weights[c] * (slope * gaps).sum();
    }
    gradient[width] += surprise.dot(fit.shape.col(i).head(i)) + own * kernel.signal / 2;
    gradient[width + 1] += own * (kernel.noise - kNoiseFloor) / 2;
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

  MaternKernel kernel;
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
    const MaternKernel kernel{hyperparameters};
    ascend(hyperparameters, likelihood_gradient(kernel, known, Fit{kernel, known, residuals}));
  }
  const MaternKernel kernel{hyperparameters};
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

std::vector<std::size_t> GaussianProcess::choose(const Points& points, std::size_t count) const {
  if (points.empty()) return {};
  const MaternKernel& kernel = posterior_->kernel;
  const Matrix options = to_matrix(points, kernel.weights.size());
  auto [means, variances, explained] = posterior_->project(options);
  std::vector<std::size_t> chosen;
  std::vector<Vector> updates;  // The columns that the choices add to the Cholesky factor.
  std::vector<bool> taken(options.rows());
  double target = best_mean();
  while (chosen.size() < std::min(count, taken.size())) {
    Index best = 0;
    double most = -1;
    for (Index i = 0; i < options.rows(); ++i) {
      if (taken[i]) continue;
      const double gain = expected_improvement(prediction_of(means[i], variances[i]), target);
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
