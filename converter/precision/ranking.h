// Predicts a mixture's time and error from those of its layers, and finds the best mixtures by
// that.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "converter/precision/mixture.h"

namespace aoe::precision {

/// Both add up over a model, as the rounding errors of different layers are nearly independent.
struct Cost {
  double seconds = 0;
  double squared_error = 0;  ///< Relative, in the model's outputs.
};

/// The error of a choice that may not be made, or whose error has not been measured.
inline constexpr double kUnknownError = std::numeric_limits<double>::infinity();

struct Costs {
  struct OfLayer {
    OfLayer() {
      by_format.fill({0, kUnknownError});
      (*this)[Format::Float32] = {};
    }
    Cost& operator[](Format format) { return by_format.at(static_cast<std::size_t>(format)); }
    const Cost& operator[](Format format) const {
      return by_format.at(static_cast<std::size_t>(format));
    }
    std::array<Cost, kFormats.size()> by_format;
  };
  struct OfActivation {
    double conversion_s = 0;                ///< To round it in a pass of its own.
    double shortcut_error = kUnknownError;  ///< Squared, if its shortcuts read bytes.
  };

  std::vector<OfLayer> layers;
  std::vector<OfActivation> activations;
};

class Ranking {
 public:
  /// Starts from the fastest mixture, and always takes the change that removes the most error for
  /// the time that it adds, until all is float32.
  Ranking(std::span<const Activation> activations, Costs costs);

  [[nodiscard]] Cost predict(const Mixture& mixture) const;
  /// The fastest mixture whose predicted error, which is not squared, is at most `error`.
  [[nodiscard]] Mixture fastest_within(double error) const;

 private:
  /// Gives a layer this format, or with none, flips an activation's shortcut.
  struct Change {
    std::size_t index = 0;
    std::optional<Format> format;
  };

  /// Returns the change that undoes it.
  static Change apply(Mixture& mixture, Change change);
  [[nodiscard]] Cost activation_cost(std::size_t a, const Mixture& mixture) const;
  /// The part of the cost that the change can affect.
  [[nodiscard]] Cost cost_around(const Change& change, const Mixture& mixture) const;
  /// Makes the change with the highest positive `score` of what it adds to the cost. Returns false
  /// if there is none.
  template <class Score>
  bool improve(Mixture& mixture, const Score& score) const;
  [[nodiscard]] Mixture fastest() const;

  std::span<const Activation> activations_;
  Costs costs_;
  std::vector<Change> changes_;
  std::vector<std::vector<std::size_t>> neighbours_;  ///< The activations of each layer.
  std::vector<std::pair<Mixture, Cost>> steps_;       ///< From the fastest to float32.
};

}  // namespace aoe::precision
