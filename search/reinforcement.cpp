// RL: a policy changes the fastest tilings one knob at a time, and learns which changes help.
#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "search/model_guided_search.h"
#include "search/moves.h"
#include "search/policy.h"
#include "search/strategy_table.h"

namespace aoe::search {
namespace {

constexpr std::size_t kOrigins = 8;
constexpr std::size_t kOriginSpacing = 2;
/// Rounds of episodes between two batches of trials. Each starts where the last was rated best.
constexpr std::size_t kRounds = 4;
constexpr std::size_t kEpisodesPerTrial = 6;
constexpr std::size_t kEpisodeLength = 2;

/// A move changes one knob: to a nearby lower value, to a nearby higher one, or to any other.
struct Move {
  std::size_t knob = 0;
  int direction = 0;
};

std::vector<Move> moves_of(const Space& space) {
  std::vector<Move> moves;
  for (std::size_t k = 0; k < space.knobs.size(); ++k) {
    if (space.knobs[k].values.size() > 1) moves.push_back({k, 0});
    if (is_ordered(space.knobs[k])) moves.insert(moves.end(), {{k, -1}, {k, 1}});
  }
  return moves;
}

class ReinforcementSearch final : public ModelGuidedSearch {
 public:
  ReinforcementSearch(Space space, const StrategyOptions& options)
      : ModelGuidedSearch(std::move(space), options),
        trains_(options.learning == Learning::All || options.learning == Learning::Policy),
        model_selects_(options.learning == Learning::All || options.learning == Learning::Model) {}

 private:
  std::vector<Tiling> next_batch(BatchSelector& selector, std::size_t count) override;
  void explore(BatchSelector& selector, std::size_t effort) override;
  std::size_t step(Tiling& tiling);

  std::vector<Move> moves_ = moves_of(space());
  Policy policy_{moves_.size()};
  bool trains_;
  bool model_selects_;
};

/// Without the model's screening, the batch is the first untried tiling of several episodes.
std::vector<Tiling> ReinforcementSearch::next_batch(BatchSelector& selector, std::size_t count) {
  if (model_selects_) return ModelGuidedSearch::next_batch(selector, count);
  if (trains_) explore(selector, count);
  const std::vector<Tiling> origins = history().elite(kOrigins, kOriginSpacing);
  std::vector<Tiling> batch;
  for (std::size_t i = 0; i < count * kEpisodesPerTrial && batch.size() < count; ++i) {
    Tiling tiling = origins[random().tournament(origins.size())];
    for (std::size_t length = 0; length < kEpisodeLength && history().knows(tiling); ++length) {
      step(tiling);
    }
    if (!history().knows(tiling) && std::ranges::count(batch, tiling) == 0) {
      batch.push_back(std::move(tiling));
    }
  }
  return batch;
}

/// A step's reward is the model's rating of the tiling that it reaches.
void ReinforcementSearch::explore(BatchSelector& selector, std::size_t effort) {
  std::vector<Tiling> origins = history().elite(kOrigins, kOriginSpacing);
  for (std::size_t round = 0; round < kRounds && !origins.empty(); ++round) {
    std::vector<Tiling> episodes(effort * kEpisodesPerTrial);
    for (Tiling& tiling : episodes) tiling = origins[random().tournament(origins.size())];
    for (std::size_t length = 0; length < kEpisodeLength; ++length) {
      std::vector<std::size_t> actions;
      actions.reserve(episodes.size());
      for (Tiling& tiling : episodes) actions.push_back(step(tiling));
      const std::vector<double> rewards = selector.rate(episodes);
      if (trains_) policy_.learn(actions, rewards);
    }
    origins = selector.top_rated(kOrigins);
  }
}

/// Makes the move that the policy draws, and returns its index.
std::size_t ReinforcementSearch::step(Tiling& tiling) {
  const std::size_t action = policy_.decide(random());
  const auto [k, direction] = moves_[action];
  const Knob& knob = space().knobs[k];
  Tiling moved = tiling;
  moved[k] = direction == 0 ? other_value(knob, tiling[k], random())
                            : nearby_value(knob, tiling[k], direction > 0, random());
  if (auto valid = repair(space(), moved, k, random())) tiling = *std::move(valid);
  return action;
}

}  // namespace

std::unique_ptr<Strategy> make_reinforcement_search(Space space, const StrategyOptions& options) {
  return std::make_unique<ReinforcementSearch>(std::move(space), options);
}

}  // namespace aoe::search
