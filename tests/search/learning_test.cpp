// Tests that the model, GA and RL learn. Each claim is a mean over seeds, with room to spare.
#include <cmath>
#include <set>

#include "search/gaussian_process.h"
#include "search/policy.h"
#include "search/strategy.h"
#include "tests/catch.h"
#include "tests/search/objectives.h"

using namespace aoe::search;

namespace {

/// The geometric mean of the best times found on several objectives.
double typical_best(std::string_view kind, Learning learning, std::size_t trials) {
  constexpr int kShapes = 16;
  StrategyOptions options{.learning = learning};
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
  const auto chosen = process.choose({3, 0.5F, 3, 0.5F, 0.26F, 2.5F}, {0, 0});
  CHECK(std::ranges::count(chosen, 2) == 1);
}

TEST_CASE("the model steers away from what failed") {
  // Half of the space fails, and the optimum lies at the edge of that half.
  Objective objective = bowl_objective(4, 8);
  int failures = 0;
  objective.measure = [&, bowl = objective.measure](const Tiling& t) {
    if (t[0] <= 4) return bowl(t);
    ++failures;
    return Outcome::failed(Failure::Crash);
  };
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    run(*make_strategy("GA", objective.space, {.seed = seed}), objective, 50);
  }
  CHECK(failures < 60);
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

TEST_CASE("the policy learns to prefer the rewarded action, at any scale, and keeps exploring") {
  const double reward = GENERATE(1.0, 1e-30);
  Policy policy{3};
  Random random{5};
  const auto decide = [&](std::size_t count) {
    std::vector<std::size_t> actions(count);
    for (std::size_t& action : actions) action = policy.decide(random);
    return actions;
  };
  for (int round = 0; round < 100; ++round) {
    const std::vector<std::size_t> actions = decide(30);
    std::vector<double> rewards;
    rewards.reserve(actions.size());
    for (const std::size_t action : actions) rewards.push_back(action == 1 ? reward : 0);
    policy.learn(actions, rewards);
  }
  const auto rewarded = std::ranges::count(decide(5000), 1);
  CHECK(rewarded > 4000);
  CHECK(rewarded < 5000);
}

TEST_CASE("GA and RL beat random search, and RL beats a walk without the model") {
  constexpr std::size_t kTrials = 80;
  const double random = typical_best("random", Learning::All, kTrials);
  const double unlearned = typical_best("RL", Learning::None, kTrials);
  CHECK(typical_best("GA", Learning::All, kTrials) < 0.9 * random);
  CHECK(typical_best("RL", Learning::All, kTrials) < 0.95 * unlearned);
}

TEST_CASE("the ablations of RL each search differently") {
  const Objective objective = kernel_like_objective(0);
  std::set<std::vector<Tiling>> searches;
  for (const auto learning : {Learning::All, Learning::Policy, Learning::Model, Learning::None}) {
    searches.insert(
        run(*make_strategy("RL", objective.space, {.learning = learning}), objective, 30));
  }
  CHECK(searches.size() == 4);
}

TEST_CASE("failures next to the optimum do not hide it") {
  // Larger is faster, up to a limit beyond which a quarter of the space fails.
  Objective objective = bowl_objective(4, 12);
  objective.measure = [](const Tiling& t) {
    if (t[0] + t[1] > 16) return Outcome::failed(Failure::OutOfMemory);
    const auto cost = 40 - 2 * t[0] - t[1] + std::abs(t[2] - 5) + std::abs(t[3] - 9);
    return Outcome::timed(1 + 0.01 * static_cast<double>(cost - 12));
  };
  const std::string_view kind = GENERATE("GA", "RL");
  double excess = 0;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    const auto strategy = make_strategy(kind, objective.space, {.seed = seed});
    excess += (best_seconds(objective, run(*strategy, objective, 100)) - 1) / 8;
  }
  CHECK(excess < 0.01);
}

TEST_CASE("a trial checks few tilings, even if knobs have many values") {
  Objective objective = bowl_objective(3, 10'000);
  std::size_t checks = 0;
  objective.space.valid = [&](const Tiling& t) {
    ++checks;
    return t[0] + t[1] <= 12'000;
  };
  const auto strategy = make_strategy(GENERATE("GA", "RL"), objective.space, {});
  // The default takes 3,000 s, and the best of 100 random tilings about 300.
  CHECK(best_seconds(objective, run(*strategy, objective, 100)) < 150);
  CHECK(checks < 100 * 300);
}

TEST_CASE("a search ends at the bottom of a bowl") {
  const Objective objective = bowl_objective(6, 9);
  const auto strategy = make_strategy(GENERATE("GA", "RL"), objective.space, {});
  CHECK(best_seconds(objective, run(*strategy, objective, 160)) == 1);
}
