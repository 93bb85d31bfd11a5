// A softmax policy and its value baseline, trained as a natural actor-critic.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "search/random.h"
#include "search/strategy.h"

namespace aoe::search {

using ActionFeatures = std::array<double, 16>;
using StateFeatures = std::array<double, 6>;

struct Decision {
  std::size_t action = 0;
  /// The gradient of the action's log-probability with respect to the policy's weights.
  ActionFeatures gradient{};
};

/// Samples one of the actions. An empty experience makes all equally likely.
Decision decide(const Experience& experience, const std::vector<ActionFeatures>& actions,
                Random& random);

struct TrainingSample {
  StateFeatures state{};
  ActionFeatures gradient{};  ///< The `Decision::gradient` of the action taken in that state.
  double reward = 0;          ///< The discounted return.
  double weight = 1;
};

/// The reward that the baseline expects to follow a state.
double value_of(const Experience& experience, const StateFeatures& state);
/// Moves the baseline toward the rewards, and the policy toward the decisions that beat it.
void learn(Experience& experience, const std::vector<TrainingSample>& samples);

}  // namespace aoe::search
