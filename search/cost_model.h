// Predicts the speed of untried tilings from the trials so far, to choose which to measure.
#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "search/gaussian_process.h"
#include "search/history.h"
#include "search/random.h"
#include "search/space.h"

namespace aoe::search {

/// The state that is kept between batches: a few hundred bytes, whatever the number of trials.
class CostModel {
 public:
  /// The space must outlive the model.
  CostModel(const Space& space, Random& random);

  /// Fits a Gaussian process to scores that grow with speed. The history must hold a success.
  [[nodiscard]] GaussianProcess fit(const History& history);
  [[nodiscard]] Points encode(const std::vector<Tiling>& tilings) const;

 private:
  /// A coordinate computed from one knob, with an entry for each of the knob's values.
  struct KnobEncoding {
    std::size_t knob = 0;
    std::vector<float> values;
  };
  /// A coordinate that is one of the space's features, on a scale taken from a sample.
  struct Feature {
    std::size_t index = 0;
    double low = 0;
    double span = 1;
  };

  void add_knob_encodings(std::size_t knob);
  void add_features(Random& random);

  const Space& space_;
  std::vector<KnobEncoding> encodings_;
  std::vector<Feature> features_;
  Hyperparameters hyperparameters_;
  std::size_t fitted_trials_ = 0;
};

/// Chooses one batch: rates many proposals, of which few will be measured.
class BatchSelector {
 public:
  BatchSelector(CostModel& model, const History& history);

  /// Adds the tilings to the candidates, and returns each one's expected improvement in score. That
  /// is 0 for a tiling that was asked or told before.
  std::vector<double> rate(const std::vector<Tiling>& tilings);
  /// The `count` candidates with the highest ratings, best first.
  [[nodiscard]] std::vector<Tiling> top_rated(std::size_t count) const;
  /// Up to `count` candidates that are promising and unlike each other.
  [[nodiscard]] std::vector<Tiling> pick(std::size_t count) const;
  /// Like `pick`, among those of `options` that are untried.
  [[nodiscard]] std::vector<Tiling> pick_from(std::vector<Tiling> options, std::size_t count) const;

 private:
  const CostModel& model_;
  const History& history_;
  GaussianProcess process_;
  double margin_;
  std::map<Tiling, double> ratings_;
};

}  // namespace aoe::search
