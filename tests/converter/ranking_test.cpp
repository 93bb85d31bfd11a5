#include "converter/precision/ranking.h"

#include <cmath>
#include <random>

#include "tests/catch.h"

namespace aoe::precision {
namespace {

/// Layer `l` reads activation `l`, and writes the next.
std::vector<Activation> chain_of(std::size_t layers) {
  std::vector<Activation> activations(layers);
  for (std::size_t l = 0; l < layers; ++l) {
    activations[l].readers = {l};
    if (l > 0) activations[l].writers = {l - 1};
  }
  return activations;
}

Costs even_costs(std::size_t layers, double conversion_s) {
  Costs::OfLayer layer;
  layer[Format::Float32] = {10, 0};
  layer[Format::Static8] = {6, 1};
  return {std::vector(layers, layer), std::vector(layers, Costs::OfActivation{conversion_s})};
}

TEST_CASE("layers are rounded in runs, which share their conversions") {
  const std::vector<Activation> activations = chain_of(6);
  const Ranking ranking(activations, even_costs(6, 5));
  CHECK(is_all_float32(ranking.fastest_within(1)));
  const Cost three = ranking.predict(ranking.fastest_within(std::sqrt(3.5)));
  CHECK(three.squared_error == 3);
  CHECK(three.seconds == 3 * 10 + 3 * 6 + 5);
  CHECK(ranking.predict(ranking.fastest_within(kUnknownError)).seconds == 6 * 6 + 5);
}

TEST_CASE("a shortcut reads bytes only if its error is known and affordable") {
  std::vector<Activation> activations = chain_of(2);
  activations[1].has_shortcut = true;
  Costs costs = even_costs(2, 1);
  CHECK_FALSE(Ranking(activations, costs).fastest_within(kUnknownError).byte_shortcuts[1]);
  costs.activations[1].shortcut_error = 7;
  const Ranking ranking(activations, costs);
  CHECK(ranking.fastest_within(3.1).byte_shortcuts[1]);
  CHECK(ranking.fastest_within(2.9).formats == std::vector(2, Format::Static8));
  CHECK_FALSE(ranking.fastest_within(2.9).byte_shortcuts[1]);
}

TEST_CASE("the ranking keeps to the error, and gains nearly what trying every mixture does") {
  constexpr std::size_t kLayers = 6;
  constexpr std::array kChoices{Format::Float32, Format::Static8, Format::Static7};
  const std::vector<Activation> activations = chain_of(kLayers);
  std::mt19937 random(1);
  std::uniform_real_distribution<double> draw(0.2, 1);
  double our_gain = 0;
  double best_gain = 0;
  for (int round = 0; round < 40; ++round) {
    Costs costs = even_costs(kLayers, draw(random));
    for (Costs::OfLayer& layer : costs.layers) {
      layer[Format::Static8] = {5 + 5 * draw(random), draw(random)};
      layer[Format::Static7] = {5 * draw(random), 1 + draw(random)};
    }
    const Ranking ranking(activations, costs);
    const double limit = 8 * draw(random);
    const Cost ours = ranking.predict(ranking.fastest_within(std::sqrt(limit)));
    CHECK(ours.squared_error <= limit + 1e-9);
    double best_s = 10 * kLayers;
    for (std::size_t code = 0; code < 729; ++code) {
      Mixture mixture{{}, std::vector<bool>(kLayers)};
      for (std::size_t rest = code; mixture.formats.size() < kLayers; rest /= 3) {
        mixture.formats.push_back(kChoices.at(rest % 3));
      }
      const Cost cost = ranking.predict(mixture);
      if (cost.squared_error <= limit) best_s = std::min(best_s, cost.seconds);
    }
    our_gain += 10 * kLayers - ours.seconds;
    best_gain += 10 * kLayers - best_s;
  }
  CHECK(our_gain > 0.95 * best_gain);
}

}  // namespace
}  // namespace aoe::precision
