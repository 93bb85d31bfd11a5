// A softmax policy with a preference for each action, trained by policy gradient.
#pragma once

#include <cstddef>
#include <vector>

#include "search/random.h"

namespace aoe::search {

class Policy {
 public:
  /// All actions start equally likely.
  explicit Policy(std::size_t actions) : odds_(actions, 1) {}

  [[nodiscard]] std::size_t decide(Random& random) const;
  /// One step of REINFORCE on a batch of decisions. Only the ratios of the rewards count, and none
  /// may be negative.
  void learn(const std::vector<std::size_t>& actions, const std::vector<double>& rewards);

 private:
  std::vector<double> odds_;  ///< The exponential of each preference.
};

}  // namespace aoe::search
