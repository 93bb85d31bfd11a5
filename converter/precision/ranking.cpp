#include "converter/precision/ranking.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace aoe::precision {
namespace {

/// Smaller differences are rounding in the sums of costs.
constexpr double kLeastSeconds = 1e-12;
/// Every rounding counts at least this much, so that each step towards float32 removes some error.
constexpr double kLeastSquaredError = 1e-14;

void add_to(Cost& total, const Cost& part) {
  total.seconds += part.seconds;
  total.squared_error += part.squared_error;
}

}  // namespace

Ranking::Ranking(std::span<const Activation> activations, Costs costs)
    : activations_(activations), costs_(std::move(costs)), neighbours_(costs_.layers.size()) {
  for (std::size_t l = 0; l < costs_.layers.size(); ++l) {
    for (const FormatInfo& info : kFormats) {
      double& error = costs_.layers[l][info.format].squared_error;
      if (info.format != Format::Float32) error = std::max(error, kLeastSquaredError);
      if (std::isfinite(error)) changes_.push_back({l, info.format});
    }
  }
  for (std::size_t a = 0; a < activations.size(); ++a) {
    if (std::isfinite(costs_.activations[a].shortcut_error)) changes_.push_back({a});
    for (const std::size_t l : activations[a].readers) neighbours_[l].push_back(a);
    for (const std::size_t l : activations[a].writers) neighbours_[l].push_back(a);
  }
  Mixture mixture = fastest();
  const auto error_removed_per_second = [](const Cost& added) {
    if (added.squared_error > -kLeastSquaredError / 2) return 0.0;
    return -added.squared_error / std::max(added.seconds, kLeastSeconds);
  };
  steps_.emplace_back(mixture, predict(mixture));
  while (improve(mixture, error_removed_per_second)) steps_.emplace_back(mixture, predict(mixture));
  std::ranges::fill(mixture.formats, Format::Float32);
  steps_.emplace_back(mixture, predict(mixture));
}

Ranking::Change Ranking::apply(Mixture& mixture, Change change) {
  if (change.format) {
    std::swap(mixture.formats[change.index], *change.format);
  } else {
    mixture.byte_shortcuts[change.index].flip();
  }
  return change;
}

Cost Ranking::activation_cost(std::size_t a, const Mixture& mixture) const {
  const Activation& activation = activations_[a];
  if (stays_in_bytes(activation, a, mixture)) {
    return {0, activation.has_shortcut ? costs_.activations[a].shortcut_error : 0};
  }
  // Readers that round it in the same way share one conversion. Any kernel can write bfloat16.
  Cost cost;
  for (const InputRounding rounding : {InputRounding::Static, InputRounding::Dynamic}) {
    const auto rounds = [&](std::size_t l) {
      return info_of(mixture.formats[l]).input == rounding;
    };
    if (std::ranges::any_of(activation.readers, rounds)) {
      cost.seconds += costs_.activations[a].conversion_s;
    }
  }
  return cost;
}

Cost Ranking::cost_around(const Change& change, const Mixture& mixture) const {
  if (!change.format) return activation_cost(change.index, mixture);
  Cost cost = costs_.layers[change.index][mixture.formats[change.index]];
  for (const std::size_t a : neighbours_[change.index]) add_to(cost, activation_cost(a, mixture));
  return cost;
}

Cost Ranking::predict(const Mixture& mixture) const {
  Cost cost;
  for (std::size_t l = 0; l < costs_.layers.size(); ++l) {
    add_to(cost, costs_.layers[l][mixture.formats[l]]);
  }
  for (std::size_t a = 0; a < activations_.size(); ++a) add_to(cost, activation_cost(a, mixture));
  return cost;
}

template <class Score>
bool Ranking::improve(Mixture& mixture, const Score& score) const {
  const Change* best = nullptr;
  double highest = 0;
  for (const Change& change : changes_) {
    const Cost before = cost_around(change, mixture);
    const Change undo = apply(mixture, change);
    const Cost after = cost_around(change, mixture);
    apply(mixture, undo);
    const double own =
        score(Cost{after.seconds - before.seconds, after.squared_error - before.squared_error});
    if (own > highest) {
      highest = own;
      best = &change;
    }
  }
  if (best != nullptr) apply(mixture, *best);
  return best != nullptr;
}

/// One layer alone may not pay for its conversions where a run of them does, so each format is a
/// starting point.
Mixture Ranking::fastest() const {
  FormatLists allowed(costs_.layers.size());
  for (const Change& change : changes_) {
    if (change.format) allowed[change.index].push_back(*change.format);
  }
  std::vector<Mixture> found;
  for (const FormatInfo& info : kFormats) {
    Mixture mixture = uniform_mixture(allowed, activations_.size(), info.format);
    if (!found.empty() && is_all_float32(mixture)) continue;
    for (std::size_t a = 0; a < activations_.size(); ++a) {
      mixture.byte_shortcuts[a] = std::isfinite(costs_.activations[a].shortcut_error);
    }
    while (improve(mixture, [](const Cost& added) { return -added.seconds - kLeastSeconds; })) {
    }
    found.push_back(std::move(mixture));
  }
  return std::ranges::min(found, {}, [&](const Mixture& one) { return predict(one).seconds; });
}

Mixture Ranking::fastest_within(double error) const {
  // Using up the whole limit must save this share of the time, or noise would decide to round.
  constexpr double kLeastGain = 0.02;
  const double limit = error * error;
  const double seconds_per_error =
      kLeastGain * steps_.back().second.seconds / std::max(limit, kLeastSquaredError);
  const auto price = [&](const Cost& cost) {
    return cost.seconds + seconds_per_error * cost.squared_error;
  };
  const auto* best = &steps_.back();
  for (const auto& step : steps_) {
    if (step.second.squared_error <= limit && price(step.second) < price(best->second)) {
      best = &step;
    }
  }
  // The last step may have removed much more error than it had to. Spend what is left.
  Mixture mixture = best->first;
  double spare = limit - best->second.squared_error;
  const auto time_saved_per_error = [&](const Cost& added) {
    if (added.squared_error > spare) return 0.0;
    return (-price(added) - kLeastSeconds) / std::max(added.squared_error, kLeastSquaredError);
  };
  while (improve(mixture, time_saved_per_error)) spare = limit - predict(mixture).squared_error;
  return mixture;
}

}  // namespace aoe::precision
