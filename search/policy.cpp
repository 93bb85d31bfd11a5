#include "search/policy.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace aoe::search {
namespace {

constexpr double kLearningRate = 0.2;
/// Pulls the policy toward the uniform one, so that it never stops exploring.
constexpr double kPreferenceDecay = 0.02;
constexpr double kLargestPreference = 3;

}  // namespace

std::size_t Policy::decide(Random& random) const {
  double left = random.unit() * std::accumulate(odds_.begin(), odds_.end(), 0.0);
  std::size_t action = 0;
  for (; action + 1 < odds_.size(); ++action) {
    left -= odds_[action];
    if (left < 0) break;
  }
  return action;
}

void Policy::learn(const std::vector<std::size_t>& actions, const std::vector<double>& rewards) {
  // The model's ratings shrink by orders of magnitude as a search converges; the steps must not.
  const double highest = std::ranges::max(rewards);
  if (highest <= 0) return;
  const double baseline =
      std::accumulate(rewards.begin(), rewards.end(), 0.0) / static_cast<double>(rewards.size());
  // The advantages add up to 0, which cancels the softmax's own term of the gradient.
  std::vector<double> gradient(odds_.size());
  for (std::size_t i = 0; i < actions.size(); ++i) {
    gradient[actions[i]] += (rewards[i] - baseline) / highest;
  }
  for (std::size_t a = 0; a < odds_.size(); ++a) {
    const double preference =
        (1 - kPreferenceDecay) * std::log(odds_[a]) + kLearningRate * gradient[a];
    odds_[a] = std::exp(std::clamp(preference, -kLargestPreference, kLargestPreference));
  }
}

}  // namespace aoe::search
