#include "search/model_guided_search.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "search/moves.h"

namespace aoe::search {
namespace {

/// Up to this many combinations, the model ranks them all for each batch.
constexpr double kSmallSpace = 512;
constexpr std::size_t kTrialsBeforeModel = 8;
constexpr std::size_t kTrialsBeforeLaterStarts = 16;
/// A first trial that is drawn at random is the one with the most powers of two among so many.
constexpr std::size_t kDrawsPerFirstTrial = 8;
constexpr std::size_t kDrawsPerTrial = 16;
/// Trials without a new best after which local descent begins.
constexpr std::size_t kStallTrials = 32;

std::size_t powers_of_two(const Space& space, const Tiling& tiling) {
  std::size_t count = 0;
  for (std::size_t k = 0; k < tiling.size(); ++k) {
    count += is_ordered(space.knobs[k]) && is_power_of_two(tiling[k]) ? 1 : 0;
  }
  return count;
}

}  // namespace

std::vector<Tiling> ModelGuidedSearch::propose(std::size_t count) {
  const double size = combinations(space());
  if (size < 2) return {};
  if (history().trials().size() < kTrialsBeforeModel) return first_trials(count);
  if (!history().any_success()) return {};

  if (!model_) model_.emplace(space(), random());
  BatchSelector selector{*model_, history()};
  // One fit of the model can guide only so many choices; the rest of a larger batch is random.
  constexpr std::size_t kLargestBatch = 256;
  count = std::min(count, kLargestBatch);
  if (size > kSmallSpace) {
    std::vector<Tiling> batch = take_later_starts(selector, (count + 1) / 2);
    if (batch.size() < count)
      std::ranges::move(next_batch(selector, count - batch.size()), std::back_inserter(batch));
    return batch;
  }

  std::vector<Tiling> all;
  for (std::size_t number = 0; static_cast<double>(number) < size; ++number) {
    if (auto tiling = combination(space(), number)) all.push_back(*std::move(tiling));
  }
  selector.rate(all);
  return selector.pick(count);
}

/// Starts are usually good, so some of the first trials stay near them. The others are spread out,
/// and prefer powers of two, which are few among a knob's values but common among the best.
std::vector<Tiling> ModelGuidedSearch::first_trials(std::size_t count) {
  constexpr double kNearShare = 0.25;
  std::vector<Tiling> batch;
  for (std::size_t i = 0; i < std::min(count, kTrialsBeforeModel); ++i) {
    if (!random().chance(kNearShare)) {
      const std::vector<Tiling> drawn = draw_many(space(), kDrawsPerFirstTrial, random());
      if (!drawn.empty()) {
        batch.push_back(std::ranges::max(
            drawn, {}, [this](const Tiling& tiling) { return powers_of_two(space(), tiling); }));
        continue;
      }
    }
    Tiling tiling = space().starts[random().tournament(space().starts.size())];
    mutate(space(), tiling, random());
    const std::size_t changed = mutate(space(), tiling, random());
    if (auto valid = repair(space(), tiling, changed, random())) batch.push_back(*std::move(valid));
  }
  return batch;
}

/// The first few are measured whatever the model thinks of them, as it has seen nothing like them.
/// The selector rates the others.
std::vector<Tiling> ModelGuidedSearch::take_later_starts(BatchSelector& selector,
                                                         std::size_t count) {
  constexpr std::size_t kAlwaysMeasured = 12;
  if (!space().later_starts || history().trials().size() < kTrialsBeforeLaterStarts) return {};
  if (!later_starts_) {
    later_starts_.emplace();
    for (Tiling& tiling : space().later_starts()) {
      if (auto start = space().normalize(std::move(tiling)))
        later_starts_->push_back(*std::move(start));
    }
  }
  std::vector<Tiling> batch;
  std::vector<Tiling> others;
  for (std::size_t i = 0; i < later_starts_->size(); ++i) {
    const Tiling& start = (*later_starts_)[i];
    if (history().knows(start)) continue;
    if (i >= kAlwaysMeasured) {
      others.push_back(start);
    } else if (batch.size() < count) {
      batch.push_back(start);
    }
  }
  selector.rate(others);
  // The model would seldom prefer one of them to a neighbour of the best.
  if (batch.empty()) return selector.pick_from(std::move(others), count / 2);
  return batch;
}

std::vector<Tiling> ModelGuidedSearch::next_batch(BatchSelector& selector, std::size_t count) {
  const std::size_t effort = std::clamp<std::size_t>(count, 2, 8);
  std::vector<Tiling> around = sample_neighbours(space(), history().ranked(0).tiling, random());
  selector.rate(around);
  selector.rate(draw_many(space(), effort * kDrawsPerTrial, random()));
  explore(selector, effort);

  // A search does not know its budget, so it cannot save local descent for the end. Instead it
  // spends a quarter of its trials on descent whenever it stalls. The model only orders the
  // neighbours: in the end all are measured, so the result is a local optimum even where the model
  // is wrong.
  constexpr std::size_t kTrialsPerDescent = 4;
  const bool stalled = history().trials_since_best() >= kStallTrials;
  const std::size_t descent_trials =
      stalled ? (count + random().below(kTrialsPerDescent)) / kTrialsPerDescent : 0;
  std::vector<Tiling> batch = selector.pick_from(std::move(around), descent_trials);
  for (Tiling& tiling : selector.pick(count)) {
    if (batch.size() < count && std::ranges::count(batch, tiling) == 0) {
      batch.push_back(std::move(tiling));
    }
  }
  return batch;
}

}  // namespace aoe::search
