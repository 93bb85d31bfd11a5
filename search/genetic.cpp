// GA: breeds the fastest tilings, and lets the cost model choose among the children.
#include <memory>
#include <utility>
#include <vector>

#include "search/model_guided_search.h"
#include "search/moves.h"
#include "search/strategy_table.h"

namespace aoe::search {
namespace {

constexpr std::size_t kPopulation = 10;
/// Members differ in at least this many knobs, to keep the population diverse.
constexpr std::size_t kSpacing = 2;
/// Generations bred on the model's ratings between two batches of trials.
constexpr std::size_t kGenerations = 2;
constexpr std::size_t kChildrenPerTrial = 24;
constexpr double kCrossoverRate = 0.5;
constexpr double kSecondMutationRate = 0.3;

class GeneticSearch final : public ModelGuidedSearch {
 public:
  using ModelGuidedSearch::ModelGuidedSearch;

 private:
  void explore(BatchSelector& selector, std::size_t effort) override;
  std::vector<Tiling> breed(const std::vector<Tiling>& parents, std::size_t count);
};

void GeneticSearch::explore(BatchSelector& selector, std::size_t effort) {
  std::vector<Tiling> parents = history().elite(kPopulation, kSpacing);
  for (std::size_t generation = 0; generation < kGenerations && !parents.empty(); ++generation) {
    selector.rate(breed(parents, effort * kChildrenPerTrial));
    parents = selector.top_rated(kPopulation);
  }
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

}  // namespace

std::unique_ptr<Strategy> make_genetic_search(Space space, const StrategyOptions& options) {
  return std::make_unique<GeneticSearch>(std::move(space), options);
}

}  // namespace aoe::search
