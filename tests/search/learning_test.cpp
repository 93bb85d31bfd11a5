// Tests that the model, GA and RL learn. Each claim is a mean over seeds, with room to spare.
#include <cmath>

#include "search/cost_model.h"
#include "search/moves.h"
#include "search/policy.h"
#include "search/strategy.h"
#include "tests/catch.h"
#include "tests/search/objectives.h"

using namespace aoe::search;

namespace {

/// The geometric mean of the best times found on several objectives.
double typical_best(std::string_view kind, Learning learning, std::size_t trials) {
  constexpr int kShapes = 16;
  StrategyOptions options{.experience = std::make_shared<Experience>(), .learning = learning};
  double logs = 0;
  for (; options.seed < kShapes; ++options.seed) {
    const Objective objective = kernel_like_objective(options.seed);
    const auto strategy = make_strategy(kind, objective.space, options);
    logs += std::log(best_seconds(objective, run(*strategy, objective, trials)));
  }
  return std::exp(logs / kShapes);
}

}  // namespace

TEST_CASE("expected improvement follows the normal distribution") {
  CHECK(expected_improvement({0, 1}, 0) == Approx(0.3989423));
  CHECK(expected_improvement({3, 2}, 1) == Approx(2 * 1.0833155));
}

TEST_CASE("a process learns which coordinate matters, and is unsure far from its points") {
  Random random{3};
  Points points;
  std::vector<float> values;
  for (int i = 0; i < 40; ++i) {
    const auto x = static_cast<float>(random.unit());
    points.insert(points.end(), {x, static_cast<float>(random.unit())});
    values.push_back(0.5F + 0.4F * std::sin(6 * x));
  }
  Hyperparameters hyperparameters{.coordinates = {{}, {}}};
  const GaussianProcess process{points, values, hyperparameters, 30};
  CHECK(hyperparameters.offsets[0] > hyperparameters.offsets[1] + 2);

  const auto predictions = process.predict({0.3F, 0.5F, 3, 0.5F});
  CHECK(predictions[0].mean == Approx(0.5 + 0.4 * std::sin(1.8)).margin(0.02));
  CHECK(predictions[1].deviation > 5 * predictions[0].deviation);
  // The first two points are equal, so after one is chosen the other would add no information.
  const auto chosen = process.choose({3, 0.5F, 3, 0.5F, 0.26F, 2.5F}, 2);
  CHECK(std::ranges::count(chosen, 2) == 1);
}

TEST_CASE("the model steers away from what failed") {
  Objective objective = bowl_objective(4, 8);
  Random random{4};
  History history;
  for (const Tiling& tiling : draw_many(objective.space, 40, random)) {
    history.record(tiling,
                   tiling[0] > 4 ? Outcome::failed(Failure::Crash) : objective.measure(tiling));
  }
  CostModel model{objective.space, random};
  BatchSelector selector{model, history};
  selector.rate(draw_many(objective.space, 300, random));
  const std::vector<Tiling> best = selector.top_rated(10);
  REQUIRE(best.size() == 10);
  for (const Tiling& tiling : best) CHECK(tiling[0] <= 4);
}

TEST_CASE("a feature lets the model learn what the knob values do not show") {
  Objective objective = bowl_objective(4, 30);
  const auto waste = [](const Tiling& t) {
    return static_cast<double>((t[0] * 37 + t[1] * t[2] * 11 + t[3] * 59) % 101) / 101;
  };
  objective.measure = [&](const Tiling& t) { return Outcome::timed(1 + waste(t)); };
  const auto mean_waste = [&] {
    double mean = 0;
    for (const Tiling& t : run(*make_strategy("GA", objective.space, {}), objective, 60)) {
      mean += waste(t) / 60;
    }
    return mean;
  };
  const double blind = mean_waste();
  objective.space.features = [&](const Tiling& t) { return std::vector{waste(t)}; };
  CHECK(mean_waste() < blind / 2);
}

TEST_CASE("the policy learns to prefer the rewarded action, and the baseline learns the reward") {
  Experience experience;
  Random random{5};
  const std::vector<ActionFeatures> actions{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
  const StateFeatures state{1};
  for (int round = 0; round < 30; ++round) {
    std::vector<TrainingSample> samples;
    for (int i = 0; i < 30; ++i) {
      const Decision decision = decide(experience, actions, random);
      samples.push_back({state, decision.gradient, decision.action == 1 ? 1.0 : 0.0});
    }
    learn(experience, samples);
  }
  CHECK(value_of(experience, state) > 0.8);
  CHECK(experience.policy_weights[1] > experience.policy_weights[0] + 2);
}

TEST_CASE("GA and RL beat random search, and RL's learning is why") {
  constexpr std::size_t kTrials = 80;
  const double random = typical_best("random", Learning::All, kTrials);
  const double unlearned = typical_best("RL", Learning::None, kTrials);
  CHECK(typical_best("GA", Learning::All, kTrials) < 0.9 * random);
  CHECK(typical_best("RL", Learning::All, kTrials) < 0.95 * unlearned);
  CHECK(typical_best("RL", Learning::Policy, kTrials) < 0.99 * unlearned);
}

TEST_CASE("experience carries to another space, and stays as it is when the policy is frozen") {
  const auto experience = std::make_shared<Experience>();
  const Objective first = kernel_like_objective(0);
  run(*make_strategy("RL", first.space, {.experience = experience}), first, 40);
  const auto trained = std::pair{experience->policy_weights, experience->value_weights};

  const Objective second = bowl_objective(6, 9);
  const auto frozen_run = [&](const std::shared_ptr<Experience>& with) {
    const StrategyOptions options{.experience = with, .learning = Learning::Model};
    return run(*make_strategy("RL", second.space, options), second, 20);
  };
  CHECK(frozen_run(experience) != frozen_run(nullptr));
  CHECK(experience->policy_weights == trained.first);
  CHECK(experience->value_weights == trained.second);
}

TEST_CASE("GA ends at the bottom of a bowl") {
  const Objective objective = bowl_objective(6, 9);
  const auto strategy = make_strategy("GA", objective.space, {});
  CHECK(best_seconds(objective, run(*strategy, objective, 160)) == 1);
}
