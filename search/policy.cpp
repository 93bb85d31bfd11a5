#include "search/policy.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <numeric>

namespace aoe::search {
namespace {

constexpr double kPolicyRate = 1.0;
/// Pulls the policy toward the uniform one, so that it never stops exploring.
constexpr double kPolicyDecay = 0.02;
/// Ridge penalties, in units of one sample's weight.
constexpr double kPolicyRidge = 4;
constexpr double kValueRidge = 4;

/// Weights that an experience does not have yet count as 0.
template <std::size_t N>
double dot(const std::vector<double>& weights, const std::array<double, N>& features) {
  return weights.size() == N
             ? std::inner_product(features.begin(), features.end(), weights.begin(), 0.0)
             : 0;
}

/// Adds to `weights` a share of the ridge regression of the samples' advantages on their
/// `features`.
template <std::size_t N>
void regress(std::vector<double>& weights, const std::vector<TrainingSample>& samples,
             std::array<double, N> TrainingSample::* features,
             const std::vector<double>& advantages, double ridge, double rate) {
  constexpr auto kSize = static_cast<Eigen::Index>(N);
  Eigen::MatrixXd normal = ridge * Eigen::MatrixXd::Identity(kSize, kSize);
  Eigen::VectorXd moment = Eigen::VectorXd::Zero(kSize);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const Eigen::Map<const Eigen::VectorXd> row((samples[i].*features).data(), kSize);
    normal.noalias() += samples[i].weight * row * row.transpose();
    moment += samples[i].weight * advantages[i] * row;
  }
  weights.resize(N);
  Eigen::Map<Eigen::VectorXd>(weights.data(), kSize) += rate * normal.ldlt().solve(moment);
}

}  // namespace

Decision decide(const Experience& experience, const std::vector<ActionFeatures>& actions,
                Random& random) {
  std::vector<double> odds;
  odds.reserve(actions.size());
  for (const ActionFeatures& action : actions)
    odds.push_back(dot(experience.policy_weights, action));
  const double highest = std::ranges::max(odds);
  for (double& odd : odds) odd = std::exp(odd - highest);
  const double total = std::accumulate(odds.begin(), odds.end(), 0.0);

  Decision decision;
  for (double left = random.unit() * total; decision.action + 1 < odds.size(); ++decision.action) {
    left -= odds[decision.action];
    if (left < 0) break;
  }
  decision.gradient = actions[decision.action];
  for (std::size_t a = 0; a < actions.size(); ++a) {
    const double probability = odds[a] / total;
    for (std::size_t i = 0; i < decision.gradient.size(); ++i) {
      decision.gradient[i] -= probability * actions[a][i];
    }
  }
  return decision;
}

double value_of(const Experience& experience, const StateFeatures& state) {
  return dot(experience.value_weights, state);
}

void learn(Experience& experience, const std::vector<TrainingSample>& samples) {
  if (samples.empty()) return;
  std::vector<double> advantages;
  advantages.reserve(samples.size());
  for (const TrainingSample& sample : samples) {
    advantages.push_back(sample.reward - value_of(experience, sample.state));
  }
  regress(experience.value_weights, samples, &TrainingSample::state, advantages, kValueRidge, 1);
  // Regressing advantages on the policy's gradients gives the natural gradient, which needs far
  // fewer samples than the plain one, and no scaling of the features.
  for (double& weight : experience.policy_weights) weight *= 1 - kPolicyDecay;
  regress(experience.policy_weights, samples, &TrainingSample::gradient, advantages, kPolicyRidge,
          kPolicyRate);
}

}  // namespace aoe::search
