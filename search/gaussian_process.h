// Gaussian-process regression that learns how much each coordinate matters.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace aoe::search {

struct Coordinate {
  /// A categorical coordinate has whole values, which are only compared for equality. Other
  /// coordinates range from about 0 to 1.
  bool categorical = false;
  /// Its prior weight in the squared distance between points.
  double weight = 1;
};

/// A row-major matrix, with a row of coordinates for each point.
using Points = std::vector<float>;

struct Prediction {
  double mean = 0;
  double deviation = 0;
};

/// The expectation of max(0, x − `target`).
double expected_improvement(const Prediction& prediction, double target);

/// The part of a process that is kept between fits, so that each needs only a few steps.
struct Hyperparameters {
  std::vector<Coordinate> coordinates;
  /// The log of each hyperparameter's ratio to its prior: each coordinate's weight, then the signal
  /// variance, then the noise variance.
  std::vector<float> offsets;
  /// Running means of the squared gradients of `offsets`.
  std::vector<float> gradient_squares;
};

/// A process with a squared-exponential kernel, over values from 0 to 1.
class GaussianProcess {
 public:
  /// Fits the process, after updating `hyperparameters` with `steps` steps of gradient ascent.
  GaussianProcess(const Points& points, const std::vector<float>& values,
                  Hyperparameters& hyperparameters, int steps);
  ~GaussianProcess();

  [[nodiscard]] std::vector<Prediction> predict(const Points& points) const;
  /// The highest mean at a known point. Unlike the highest value, it is not inflated by noise.
  [[nodiscard]] double best_mean() const;
  /// Greedily chooses a point for each margin, by its expected improvement on `best_mean` plus that
  /// margin, and returns their indices. Each choice is treated as measured at its predicted mean,
  /// so that the points differ from each other.
  [[nodiscard]] std::vector<std::size_t> choose(const Points& points,
                                                const std::vector<double>& margins) const;

 private:
  struct Posterior;
  std::unique_ptr<Posterior> posterior_;
};

}  // namespace aoe::search
