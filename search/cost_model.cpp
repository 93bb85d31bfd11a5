#include "search/cost_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <stdexcept>
#include <utility>

#include "search/moves.h"

namespace aoe::search {
namespace {

/// A fit's cost is cubic in the number of trials, so this bounds the cost of a batch.
constexpr std::size_t kMostTrials = 160;
constexpr std::size_t kFeatureSample = 48;
constexpr std::size_t kShortlistPerPick = 12;

/// Every second pick must promise to beat the best by this much. Without it, a search spends its
/// trials on tiny gains around the first good tiling.
constexpr double kMargin = 0.1;
/// Most searches of a run are short, and those need the small gains.
constexpr std::size_t kTrialsBeforeMargin = 24;

// The prior weight of each kind of coordinate.
constexpr double kChoiceWeight = 0.1;
constexpr double kIdentityWeight = 0.01;
constexpr double kSizeWeight = 0.45;
constexpr double kAlignmentWeight = 0.2;
constexpr double kFeatureWeight = 0.3;

/// Linear for shares and counts near 1, logarithmic for bytes.
double compress(double value) { return std::isfinite(value) ? std::asinh(value) : 0; }

/// A score from 0 to 1 for each trial, mostly the share of successes that were slower. Ranks make
/// spaces alike, whether their times span 20% or a factor of 100. Some of the score is the speed
/// itself, so that differences among equally fast trials count for less.
std::vector<float> scores_of(const std::vector<const Trial*>& trials, const History& history) {
  constexpr double kRankShare = 0.75;
  // The fastest tilings often lie next to failures, at the limit of some resource. A score of 0
  // would keep the search away from them.
  constexpr double kFailureQuantile = 0.25;
  std::vector<double> sorted;
  for (const Trial* trial : trials) {
    if (trial->outcome.ok()) sorted.push_back(history.speed(trial->outcome));
  }
  std::ranges::sort(sorted);
  const auto count = static_cast<double>(sorted.size());
  const double failure_speed = sorted.at(static_cast<std::size_t>(kFailureQuantile * count));
  std::vector<float> scores;
  scores.reserve(trials.size());
  for (const Trial* trial : trials) {
    const bool ok = trial->outcome.ok();
    const double speed = ok ? history.speed(trial->outcome) : failure_speed;
    const auto no_faster = std::ranges::upper_bound(sorted, speed) - sorted.begin();
    const double rank = ok ? static_cast<double>(no_faster) / count : kFailureQuantile;
    scores.push_back(static_cast<float>(std::lerp(speed, rank, kRankShare)));
  }
  return scores;
}

}  // namespace

CostModel::CostModel(const Space& space, Random& random) : space_(space) {
  for (std::size_t k = 0; k < space.knobs.size(); ++k) add_knob_encodings(k);
  if (space.features) add_features(random);
}

void CostModel::add_knob_encodings(std::size_t k) {
  const Knob& knob = space_.knobs[k];
  const auto add = [&](Coordinate coordinate, const std::function<double(std::int64_t)>& of) {
    KnobEncoding encoding{k, {}};
    for (const std::int64_t value : knob.values)
      encoding.values.push_back(static_cast<float>(of(value)));
    if (std::ranges::min(encoding.values) == std::ranges::max(encoding.values)) return;
    encodings_.push_back(std::move(encoding));
    hyperparameters_.coordinates.push_back(coordinate);
  };
  // Even an ordered knob has values that are special, such as those that divide the shape.
  const bool ordered = is_ordered(knob);
  add({true, ordered ? kIdentityWeight : kChoiceWeight},
      [&](std::int64_t value) { return static_cast<double>(position(knob, value)); });
  if (!ordered) return;

  const double low = compress(static_cast<double>(knob.values.front()));
  const double span = std::max(compress(static_cast<double>(knob.values.back())) - low, 1e-9);
  // On a logarithmic scale alone, most values of an evenly spaced knob would look alike.
  constexpr double kPositionShare = 0.5;
  const auto last = static_cast<double>(knob.values.size() - 1);
  add({false, kSizeWeight}, [&](std::int64_t value) {
    return std::lerp((compress(static_cast<double>(value)) - low) / span,
                     static_cast<double>(position(knob, value)) / last, kPositionShare);
  });
  // Powers of two behave specially, as vectors, cache sets and warps all have such sizes.
  if (std::ranges::all_of(knob.values, is_power_of_two)) return;
  add({true, kAlignmentWeight}, [](std::int64_t value) { return is_power_of_two(value) ? 1 : 0; });
  // So do their multiples.
  const auto twos = [](std::int64_t value) {
    return value == 0 ? 0 : std::countr_zero(static_cast<std::uint64_t>(value));
  };
  const auto [fewest, most] = std::ranges::minmax(knob.values, {}, twos);
  const double range = std::max(1, twos(most) - twos(fewest));
  add({false, kAlignmentWeight}, [&](std::int64_t value) { return twos(value) / range; });
}

void CostModel::add_features(Random& random) {
  std::vector<Tiling> sample = draw_many(space_, kFeatureSample, random);
  for (Tiling& tiling : sample_neighbours(space_, space_.default_tiling(), random)) {
    sample.push_back(std::move(tiling));
  }
  std::vector<double> lows = space_.features(space_.default_tiling());
  std::vector<double> highs = lows;
  for (const Tiling& tiling : sample) {
    const std::vector<double> values = space_.features(tiling);
    if (values.size() != lows.size()) {
      throw std::logic_error("a space gives its tilings different numbers of features");
    }
    for (std::size_t i = 0; i < values.size(); ++i) {
      lows[i] = std::fmin(lows[i], values[i]);
      highs[i] = std::fmax(highs[i], values[i]);
    }
  }
  for (std::size_t i = 0; i < lows.size(); ++i) {
    const double span = compress(highs[i]) - compress(lows[i]);
    if (span < 1e-9) continue;
    features_.push_back({i, compress(lows[i]), span});
    hyperparameters_.coordinates.push_back({false, kFeatureWeight});
  }
}

Points CostModel::encode(const std::vector<Tiling>& tilings) const {
  Points points;
  points.reserve(tilings.size() * hyperparameters_.coordinates.size());
  for (const Tiling& tiling : tilings) {
    for (const KnobEncoding& encoding : encodings_) {
      points.push_back(
          encoding.values[position(space_.knobs[encoding.knob], tiling[encoding.knob])]);
    }
    if (features_.empty()) continue;
    const std::vector<double> values = space_.features(tiling);
    for (const Feature& feature : features_) {
      const double scaled = (compress(values.at(feature.index)) - feature.low) / feature.span;
      points.push_back(static_cast<float>(std::clamp(scaled, -1.0, 2.0)));
    }
  }
  return points;
}

GaussianProcess CostModel::fit(const History& history) {
  const std::vector<const Trial*> trials = history.representatives(kMostTrials);
  std::vector<Tiling> tilings;
  tilings.reserve(trials.size());
  for (const Trial* trial : trials) tilings.push_back(trial->tiling);
  // Take gradient steps on the hyperparameters in proportion to the share of trials that are new.
  constexpr std::size_t kStepsPerFullRefresh = 24;
  constexpr std::size_t kMostSteps = 6;
  const std::size_t new_trials = history.trials().size() - fitted_trials_;
  const std::size_t steps =
      std::min(kMostSteps, kStepsPerFullRefresh * new_trials / tilings.size());
  if (steps > 0) fitted_trials_ = history.trials().size();
  return {encode(tilings), scores_of(trials, history), hyperparameters_, static_cast<int>(steps)};
}

BatchSelector::BatchSelector(CostModel& model, const History& history)
    : model_(model),
      history_(history),
      process_(model.fit(history)),
      margin_(history.trials().size() < kTrialsBeforeMargin ? 0 : kMargin) {}

std::vector<double> BatchSelector::rate(const std::vector<Tiling>& tilings) {
  std::vector<Tiling> fresh;
  for (const Tiling& tiling : tilings) {
    if (!history_.knows(tiling) && ratings_.try_emplace(tiling).second) fresh.push_back(tiling);
  }
  const std::vector<Prediction> predictions = process_.predict(model_.encode(fresh));
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    ratings_[fresh[i]] = expected_improvement(predictions[i], process_.best_mean() + margin_ / 2);
  }
  std::vector<double> ratings;
  for (const Tiling& tiling : tilings) {
    const auto entry = ratings_.find(tiling);
    ratings.push_back(entry == ratings_.end() ? 0 : entry->second);
  }
  return ratings;
}

std::vector<Tiling> BatchSelector::top_rated(std::size_t count) const {
  std::vector<const std::pair<const Tiling, double>*> entries;
  entries.reserve(ratings_.size());
  for (const auto& entry : ratings_) entries.push_back(&entry);
  std::ranges::stable_sort(entries, [](auto* a, auto* b) { return a->second > b->second; });
  std::vector<Tiling> tilings;
  for (std::size_t i = 0; i < std::min(count, entries.size()); ++i) {
    tilings.push_back(entries[i]->first);
  }
  return tilings;
}

std::vector<Tiling> BatchSelector::pick(std::size_t count) const {
  return pick_from(top_rated(count * kShortlistPerPick), count);
}

std::vector<Tiling> BatchSelector::pick_from(std::vector<Tiling> options, std::size_t count) const {
  if (count == 0) return {};
  std::erase_if(options, [this](const Tiling& tiling) { return history_.knows(tiling); });
  std::ranges::sort(options);
  options.erase(std::ranges::unique(options).begin(), options.end());
  std::vector<double> margins(count);
  // Counting from the number of trials also alternates batches of one.
  for (std::size_t i = history_.trials().size() % 2; i < count; i += 2) margins[i] = margin_;
  std::vector<Tiling> picked;
  for (const std::size_t index : process_.choose(model_.encode(options), margins)) {
    picked.push_back(options[index]);
  }
  return picked;
}

}  // namespace aoe::search
