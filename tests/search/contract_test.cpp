// The contract of `Strategy`, tested on every strategy in the table.
#include <cmath>
#include <set>
#include <stdexcept>

#include "search/strategy.h"
#include "tests/catch.h"
#include "tests/search/objectives.h"

using namespace aoe::search;

namespace {

std::size_t distinct(const std::vector<Tiling>& tilings) {
  return std::set<Tiling>(tilings.begin(), tilings.end()).size();
}

struct StrategyFactory {
  std::string_view kind;
  Learning learning = Learning::All;

  std::unique_ptr<Strategy> operator()(const Objective& objective,
                                       StrategyOptions options = {}) const {
    options.learning = learning;
    return make_strategy(kind, objective.space, options);
  }
};

StrategyFactory each_strategy() {
  std::vector<StrategyFactory> makers{{"RL", Learning::None}};
  for (const std::string_view name : strategy_names()) makers.push_back({name});
  return GENERATE_COPY(from_range(makers));
}

}  // namespace

TEST_CASE("proposals are valid, canonical and new, in batches of any size") {
  const StrategyFactory make = each_strategy();
  const Objective objective = kernel_like_objective(1);
  for (const std::size_t batch : {1, 7, 40}) {
    const auto asked = run(*make(objective), objective, 80, batch);
    CHECK(distinct(asked) == 80);
    for (const Tiling& tiling : asked) REQUIRE(objective.space.normalize(tiling) == tiling);
  }
  CHECK(make(objective)->ask(0).empty());
}

TEST_CASE("the seed determines the search") {
  const StrategyFactory make = each_strategy();
  const Objective objective = kernel_like_objective(2);
  const auto first = run(*make(objective, {.seed = 5}), objective, 40);
  CHECK(run(*make(objective, {.seed = 5}), objective, 40) == first);
  CHECK(run(*make(objective, {.seed = 6}), objective, 40) != first);
}

TEST_CASE("the default comes first, then valid extra starts, then the other starts") {
  Objective objective = bowl_objective(2, 9);
  objective.space.starts = {{1, 1}, {2, 2}};
  const auto strategy =
      each_strategy()(objective, {.extra_starts = {{7, 7}, {70, 7}, {7}, {1, 1}}});
  CHECK(strategy->ask(3) == std::vector<Tiling>{{1, 1}, {7, 7}, {2, 2}});
}

TEST_CASE("GA and RL try a space's later starts, but not in a short search") {
  const std::string name = GENERATE("GA", "RL");
  Objective objective = bowl_objective(8, 9);
  const Tiling far{1, 9, 1, 9, 1, 9, 1, 9};
  int requests = 0;
  objective.space.later_starts = [&] {
    ++requests;
    return std::vector{Tiling(8, 70), far};
  };
  const auto strategy = make_strategy(name, objective.space, {});
  CHECK(std::ranges::count(run(*strategy, objective, 16), far) == 0);
  CHECK(requests == 0);
  CHECK(std::ranges::count(run(*strategy, objective, 24), far) == 1);
  CHECK(requests == 1);
}

TEST_CASE("a space is exhausted exactly") {
  const StrategyFactory make = each_strategy();
  // One combination; a space that is ranked whole; one that is swept; one too large to sweep.
  for (const std::int64_t knobs : {0, 2, 4, 12}) {
    Objective objective = bowl_objective(knobs, 6);
    objective.space.valid = [](const Tiling& t) {
      return std::ranges::count(t, 1) + 1 >= std::ssize(t);
    };
    const auto strategy = make(objective);
    const auto asked = run(*strategy, objective, 1000);
    CHECK(std::ssize(asked) == 1 + 5 * knobs);
    CHECK(distinct(asked) == asked.size());
    CHECK(strategy->ask(4).empty());
  }
}

TEST_CASE("tilings that mean the same are tried once") {
  Objective objective = bowl_objective(4, 6);
  objective.space.canonical = [](const Tiling& t) { return Tiling{t[0], t[1], 1, 1}; };
  CHECK(run(*each_strategy()(objective), objective, 1000).size() == 36);
}

TEST_CASE("trials may be told unasked, twice, late or never") {
  const Objective objective = bowl_objective(2, 4);
  const auto strategy = each_strategy()(objective);
  strategy->tell({1, 1}, Outcome::timed(9));
  strategy->tell({1, 1}, Outcome::failed(Failure::Timeout));
  strategy->tell({3, 3}, Outcome::timed(0));
  strategy->tell({99, 1}, Outcome::timed(1));
  std::vector<Tiling> asked = strategy->ask(3);
  for (const Tiling& tiling : run(*strategy, objective, 4)) asked.push_back(tiling);
  strategy->tell(asked[1], Outcome::timed(2));
  for (const Tiling& tiling : run(*strategy, objective, 100)) asked.push_back(tiling);
  CHECK(asked.size() == 14);
  asked.insert(asked.end(), {{1, 1}, {3, 3}});
  CHECK(distinct(asked) == 16);
  CHECK_THROWS_AS(strategy->tell({1, 1}, Outcome::timed(NAN)), std::logic_error);
}

TEST_CASE("a search continues when all trials fail or take equally long") {
  const StrategyFactory make = each_strategy();
  Objective objective = bowl_objective(5, 8);
  objective.space.features = [](const Tiling& t) {
    return std::vector<double>{1, NAN, t[0] > 4 ? INFINITY : 0, static_cast<double>(t[1]) * 1e300};
  };
  for (const Outcome outcome : {Outcome::failed(Failure::CompileError), Outcome::timed(1)}) {
    objective.measure = [outcome](const Tiling&) { return outcome; };
    CHECK(distinct(run(*make(objective), objective, 200, 8)) == 200);
  }
}

TEST_CASE("making a strategy does not evaluate its space") {
  Objective objective = bowl_objective(3, 9);
  int calls = 0;
  objective.space.valid = [&](const Tiling&) { return ++calls > 0; };
  const auto strategy = each_strategy()(objective);
  CHECK(calls == 0);
  CHECK(strategy->ask(1).size() == 1);
  CHECK(calls == 1);
}
