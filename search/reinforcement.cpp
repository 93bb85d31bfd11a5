// RL: a policy changes the fastest tilings one knob at a time, and learns which changes help.
#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "search/moves.h"
#include "search/policy.h"
#include "search/search.h"
#include "search/strategy_table.h"

namespace aoe::search {
namespace {

constexpr std::size_t kOrigins = 8;
constexpr std::size_t kOriginSpacing = 2;
/// Rounds of episodes that the cost model rewards, between two batches of trials. The policy is
/// trained after each round.
constexpr std::size_t kRounds = 4;
constexpr std::size_t kEpisodesPerTrial = 4;
constexpr std::size_t kEpisodeLength = 3;
constexpr double kDiscount = 0.5;
/// A measured reward counts as this many predicted ones.
constexpr double kMeasuredWeight = 4;
constexpr std::size_t kStatisticsTrials = 256;

struct Move {
  std::size_t knob = 0;
  std::size_t position = 0;
};

double flag(bool condition) { return condition ? 1 : 0; }

class ReinforcementSearch final : public ModelGuidedSearch {
 public:
  ReinforcementSearch(Space space, const StrategyOptions& options);

 private:
  class KnobStatistics;
  struct Episode;
  /// For each tiling, the decisions that led to it.
  using Trajectories = std::map<Tiling, std::vector<TrainingSample>>;

  std::vector<Tiling> explore(BatchSelector& selector, std::size_t count) override;
  void observe(const Trial& trial) override;
  std::vector<TrainingSample> roll_out(std::vector<Episode> episodes, KnobStatistics& statistics,
                                       BatchSelector& selector, Trajectories& trajectories);
  std::vector<Tiling> follow_policy(const KnobStatistics& statistics, std::size_t count);
  void step(Episode& episode, const KnobStatistics& statistics);

  std::shared_ptr<Experience> experience_;
  bool trains_;
  bool model_selects_;
  Trajectories pending_;
  std::vector<TrainingSample> measured_;
};

struct ReinforcementSearch::Episode {
  Tiling origin;
  Tiling at;
  double reward = 0;  ///< The reward of the last step.
  std::vector<TrainingSample> samples;
};

/// Statistics of the trials for each value of each knob. Actions are described by these, and never
/// by a knob's name or position, so a policy carries over to other spaces.
class ReinforcementSearch::KnobStatistics {
 public:
  KnobStatistics(const Space& space, const History& history)
      : space_(space), best_(history.ranked(0).tiling) {
    for (const Knob& knob : space.knobs) values_.emplace_back(knob.values.size());
    const std::vector<const Trial*> trials = history.representatives(kStatisticsTrials);
    double mean = 0;
    for (const Trial* trial : trials) {
      mean += history.speed(trial->outcome) / static_cast<double>(trials.size());
    }
    for (const Trial* trial : trials) {
      const double speed = history.speed(trial->outcome);
      for (std::size_t k = 0; k < values_.size(); ++k) {
        ValueStatistics& entry = values_[k][position(space.knobs[k], trial->tiling[k])];
        entry.count += 1;
        entry.advantage += (speed - mean - entry.advantage) / (entry.count + 1);
        entry.peak = std::max(entry.peak, speed);
      }
    }
  }

  /// Records by how much an episode's latest reward exceeded the mean over all episodes.
  void note(const Tiling& arrival, double advantage) {
    for (std::size_t k = 0; k < values_.size(); ++k) {
      ValueStatistics& entry = values_[k][position(space_.knobs[k], arrival[k])];
      entry.visits += 1;
      entry.predicted_advantage += (advantage - entry.predicted_advantage) / (entry.visits + 1);
    }
  }

  /// Lists the moves that an episode can make, and their features.
  void describe(const Episode& episode, std::vector<Move>& moves,
                std::vector<ActionFeatures>& features) const {
    for (std::size_t k = 0; k < values_.size(); ++k) {
      const Knob& knob = space_.knobs[k];
      const std::size_t from = position(knob, episode.at[k]);
      const auto size = static_cast<double>(knob.values.size());
      const double breadth = std::log(size);
      const bool ordered = knob.labels.empty() && size > 2;
      const ValueStatistics& now = values_[k][from];
      for (std::size_t to = 0; to < knob.values.size(); ++to) {
        if (to == from) continue;
        const ValueStatistics& next = values_[k][to];
        const double stride = ordered ? static_cast<double>(to) - static_cast<double>(from) : 0;
        moves.push_back({k, to});
        features.push_back({
            flag(ordered),
            flag(std::abs(stride) == 1),
            std::abs(stride) / size,
            stride / size,
            breadth,
            flag(episode.at[k] != episode.origin[k]),
            flag(knob.values[to] == best_[k]),
            flag(episode.at[k] == best_[k]),
            flag(next.count == 0),
            1 / std::sqrt(1 + next.count),
            4 * next.advantage,
            4 * now.advantage,
            2 * next.peak,
            2 * now.peak,
            4 * next.predicted_advantage,
            4 * now.predicted_advantage,
        });
      }
    }
  }

 private:
  struct ValueStatistics {
    double count = 0;
    double advantage = 0;  ///< Mean speed above that of all trials, shrunk while there are few.
    double peak = 0;       ///< Highest speed.
    double visits = 0;
    /// Like `advantage`, for the rewards that the model gave to this batch's episodes.
    double predicted_advantage = 0;
  };

  const Space& space_;
  Tiling best_;
  std::vector<std::vector<ValueStatistics>> values_;
};

ReinforcementSearch::ReinforcementSearch(Space space, const StrategyOptions& options)
    : ModelGuidedSearch(std::move(space), options),
      experience_(options.experience ? options.experience : std::make_shared<Experience>()),
      trains_(options.learning == Learning::All || options.learning == Learning::Policy),
      model_selects_(options.learning == Learning::All || options.learning == Learning::Model) {}

std::vector<Tiling> ReinforcementSearch::explore(BatchSelector& selector, std::size_t count) {
  if (trains_) learn(*experience_, measured_);
  measured_.clear();

  KnobStatistics statistics{space(), history()};
  const std::size_t effort = std::clamp<std::size_t>(count, 2, 8);
  std::vector<Tiling> origins = history().elite(kOrigins, kOriginSpacing);
  Trajectories trajectories;
  for (std::size_t round = 0; round < kRounds && !origins.empty(); ++round) {
    std::vector<Episode> episodes(effort * kEpisodesPerTrial);
    for (Episode& episode : episodes)
      episode.at = episode.origin = origins[random().tournament(origins.size())];
    const std::vector<TrainingSample> samples =
        roll_out(std::move(episodes), statistics, selector, trajectories);
    if (trains_) learn(*experience_, samples);
    origins = selector.top_rated(kOrigins);
  }

  if (!model_selects_) return follow_policy(statistics, count);
  std::vector<Tiling> batch = selector.pick(count);
  for (const Tiling& tiling : batch) pending_.insert(trajectories.extract(tiling));
  return batch;
}

/// The first untried tiling of each of several episodes.
std::vector<Tiling> ReinforcementSearch::follow_policy(const KnobStatistics& statistics,
                                                       std::size_t count) {
  const std::vector<Tiling> origins = history().elite(kOrigins, kOriginSpacing);
  std::vector<Tiling> batch;
  for (std::size_t i = 0; i < count * kEpisodesPerTrial && batch.size() < count; ++i) {
    Episode episode;
    episode.at = episode.origin = origins[random().tournament(origins.size())];
    while (history().knows(episode.at) && episode.samples.size() < kEpisodeLength)
      step(episode, statistics);
    if (!history().knows(episode.at) && pending_.try_emplace(episode.at, episode.samples).second) {
      batch.push_back(episode.at);
    }
  }
  return batch;
}

/// Runs the episodes to their ends. Each step's reward is the model's rating of the tiling that it
/// reaches.
std::vector<TrainingSample> ReinforcementSearch::roll_out(std::vector<Episode> episodes,
                                                          KnobStatistics& statistics,
                                                          BatchSelector& selector,
                                                          Trajectories& trajectories) {
  for (std::size_t length = 0; length < kEpisodeLength; ++length) {
    std::vector<Tiling> arrivals;
    for (Episode& episode : episodes) {
      step(episode, statistics);
      arrivals.push_back(episode.at);
      trajectories.try_emplace(episode.at, episode.samples);
    }
    const std::vector<double> ratings = selector.rate(arrivals);
    // Ratings shrink by orders of magnitude as a search converges; rewards must not.
    const double highest = std::max(std::ranges::max(ratings), 1e-300);
    for (std::size_t w = 0; w < episodes.size(); ++w) {
      episodes[w].reward = std::sqrt(ratings[w] / highest);
      double credit = episodes[w].reward;
      for (std::size_t i = length + 1; i-- > 0; credit *= kDiscount) {
        episodes[w].samples[i].reward += credit;
      }
    }
    double mean = 0;
    for (const Episode& episode : episodes)
      mean += episode.reward / static_cast<double>(episodes.size());
    for (const Episode& episode : episodes) statistics.note(episode.at, episode.reward - mean);
  }
  std::vector<TrainingSample> samples;
  for (const Episode& episode : episodes)
    samples.insert(samples.end(), episode.samples.begin(), episode.samples.end());
  return samples;
}

void ReinforcementSearch::step(Episode& episode, const KnobStatistics& statistics) {
  std::vector<Move> moves;
  std::vector<ActionFeatures> features;
  statistics.describe(episode, moves, features);
  const Decision decision = decide(*experience_, features, random());
  const std::size_t taken = episode.samples.size();
  const StateFeatures state{1,
                            flag(taken == 0),
                            flag(taken + 1 == kEpisodeLength),
                            episode.reward,
                            flag(history().knows(episode.at)),
                            0};
  episode.samples.push_back({state, decision.gradient});

  const Move move = moves[decision.action];
  Tiling moved = episode.at;
  moved[move.knob] = space().knobs[move.knob].values[move.position];
  if (auto valid = repair(space(), moved, move.knob, random())) episode.at = *std::move(valid);
}

/// Rewards the decisions that led to a trial by how near it came to the best.
void ReinforcementSearch::observe(const Trial& trial) {
  auto trajectory = pending_.extract(trial.tiling);
  if (!trajectory) return;
  const double reward = std::pow(history().speed(trial.outcome), 4);
  for (const TrainingSample& sample : trajectory.mapped()) {
    // Measured rewards are on a scale of their own, so they get a baseline of their own.
    measured_.push_back({{0, 0, 0, 0, 0, 1}, sample.gradient, reward, kMeasuredWeight});
  }
}

}  // namespace

std::unique_ptr<Strategy> make_reinforcement_search(Space space, const StrategyOptions& options) {
  return std::make_unique<ReinforcementSearch>(std::move(space), options);
}

}  // namespace aoe::search
