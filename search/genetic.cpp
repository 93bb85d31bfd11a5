// GA: breeds the fastest tilings, and lets the cost model choose among the children.
#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "search/moves.h"
#include "search/search.h"
#include "search/strategy_table.h"

namespace aoe::search {
namespace {

constexpr std::size_t kPopulation = 10;
/// Members differ in at least this many knobs, to keep the population diverse.
constexpr std::size_t kSpacing = 2;
/// Generations bred on the model's ratings between two batches of trials.
constexpr std::size_t kGenerations = 2;
constexpr std::size_t kChildrenPerTrial = 24;
constexpr std::size_t kImmigrantsPerTrial = 16;
constexpr double kCrossoverRate = 0.5;
constexpr double kSecondMutationRate = 0.3;
/// Trials without a new best after which local descent begins.
constexpr std::size_t kStallTrials = 8;

class GeneticSearch final : public ModelGuidedSearch {
 public:
  using ModelGuidedSearch::ModelGuidedSearch;

 private:
  std::vector<Tiling> explore(BatchSelector& selector, std::size_t count) override;
  std::vector<Tiling> breed(const std::vector<Tiling>& parents, std::size_t count);
  [[nodiscard]] std::vector<Tiling> descend(const BatchSelector& selector, std::size_t count) const;
};

std::vector<Tiling> GeneticSearch::explore(BatchSelector& selector, std::size_t count) {
  const std::size_t effort = std::clamp<std::size_t>(count, 2, 8);
  selector.rate(draw_many(space(), effort * kImmigrantsPerTrial, random()));
  selector.rate(neighbours(space(), history().ranked(0).tiling));
  std::vector<Tiling> parents = history().elite(kPopulation, kSpacing);
  for (std::size_t generation = 0; generation < kGenerations && !parents.empty(); ++generation) {
    selector.rate(breed(parents, effort * kChildrenPerTrial));
    parents = selector.top_rated(kPopulation);
  }

  // A search does not know its budget, so it cannot save local descent for the end. Instead it
  // spends a quarter of its trials on descent whenever it stalls.
  constexpr std::size_t kTrialsPerDescent = 4;
  const bool stalled = history().trials_since_best() >= kStallTrials;
  const std::size_t descent_trials =
      stalled ? (count + random().below(kTrialsPerDescent)) / kTrialsPerDescent : 0;
  std::vector<Tiling> batch = descend(selector, descent_trials);
  for (Tiling& child : selector.pick(count)) {
    if (batch.size() < count && std::ranges::count(batch, child) == 0) {
      batch.push_back(std::move(child));
    }
  }
  return batch;
}

std::vector<Tiling> GeneticSearch::breed(const std::vector<Tiling>& parents, std::size_t count) {
  std::vector<Tiling> children;
  for (std::size_t i = 0; i < count; ++i) {
    Tiling child = parents[random().tournament(parents.size())];
    if (random().chance(kCrossoverRate)) {
      const Tiling& mate = parents[random().below(parents.size())];
      for (std::size_t k = 0; k < child.size(); ++k) {
        if (random().chance(0.5)) child[k] = mate[k];
      }
    }
    if (random().chance(kSecondMutationRate)) mutate(space(), child, random());
    const std::size_t changed = mutate(space(), child, random());
    if (auto valid = repair(space(), child, changed, random()))
      children.push_back(*std::move(valid));
  }
  return children;
}

/// Untried neighbours of the best tiling. The model only orders them: in the end all are measured,
/// so the result is a local optimum even where the model is wrong.
std::vector<Tiling> GeneticSearch::descend(const BatchSelector& selector, std::size_t count) const {
  if (count == 0) return {};
  std::vector<Tiling> around = neighbours(space(), history().ranked(0).tiling);
  std::erase_if(around, [this](const Tiling& tiling) { return history().knows(tiling); });
  std::ranges::sort(around);
  around.erase(std::ranges::unique(around).begin(), around.end());
  return selector.pick_from(around, count);
}

}  // namespace

std::unique_ptr<Strategy> make_genetic_search(Space space, const StrategyOptions& options) {
  return std::make_unique<GeneticSearch>(std::move(space), options);
}

}  // namespace aoe::search
