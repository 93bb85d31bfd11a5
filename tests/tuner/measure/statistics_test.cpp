// Who wins a comparison, tested on made-up timings.
#include <random>

#include "tests/catch.h"
#include "tuner/measure/finalists.h"
#include "tuner/measure/statistics.h"

namespace aoe::tuner {
namespace {

using Rank = Finalist::Rank;

/// Of 1,000 seeded comparisons, those won by a challenger that takes `ratio` of the defender's
/// time. Every sample has 1% of jitter, and some are held up by as much as twice their length.
int wins(double ratio, double held_up, double contention, std::size_t rounds) {
  std::mt19937 random(1);
  const auto uniform = [&] { return static_cast<double>(random()) / std::mt19937::max(); };
  const auto samples = [&](double time) {
    std::vector<double> times(rounds);
    for (double& one : times) {
      one = time * (1 + 0.02 * uniform()) * (uniform() < held_up ? 1 + 2 * uniform() : 1);
    }
    return times;
  };
  int count = 0;
  for (int i = 0; i < 1000; ++i) {
    const std::vector<double> challenger = samples(ratio);
    count += int{beats(challenger, samples(1), contention)};
  }
  return count;
}

Finalist finalist(double time, Rank rank, const std::string& accuracy_class = "") {
  return {accuracy_class, rank, std::vector(8, time)};
}

TEST_CASE("a real gain wins, and noise does not") {
  CHECK(wins(0.96, 0.05, 0, 8) > 950);
  CHECK(wins(0.7, 0, 0, 3) == 1000);
  CHECK(wins(1, 0.05, 0, 8) < 50);
  CHECK(wins(0.5, 0, 0, 2) == 0);
}

TEST_CASE("a busy machine does not let a slower tiling win") {
  CHECK(wins(1.03, 0.1, 0, 8) == 0);
  CHECK(wins(1.03, 0.5, 0.7, 8) < 10);
  // Even where it favours the challenger in every round.
  CHECK(wins(0.85, 0, 0.7, 8) == 0);
  CHECK(wins(0.5, 0, 0.7, 8) == 1000);
}

TEST_CASE("a ratio of times survives a machine that slows down, and a call that is held up") {
  const std::vector<double> other{1, 1, 2, 2, 2, 9, 2};
  CHECK(time_ratio(std::vector<double>{0.5, 4, 1, 1, 1, 1, 1}, other) == 0.5);
  CHECK(time_ratio(std::vector<double>{3, 8}, std::vector<double>{7, 2}) == 1.5);
}

TEST_CASE("a tie goes to the incumbent, and then to the default") {
  std::vector finalists{finalist(1, Rank::Challenger), finalist(1.001, Rank::Default)};
  CHECK(choose_winners(finalists, 0) == Indices{1});
  finalists.push_back(finalist(1.002, Rank::Incumbent));
  CHECK(choose_winners(finalists, 0) == Indices{2});
  finalists.push_back(finalist(0.9, Rank::Challenger));
  CHECK(choose_winners(finalists, 0) == Indices{3});
}

TEST_CASE("the default replaces an incumbent that it beats") {
  CHECK(choose_winners(std::vector{finalist(1, Rank::Default), finalist(2, Rank::Incumbent)}, 0) ==
        Indices{0});
}

TEST_CASE("the best direct tiling is kept beside a Winograd winner, but not the reverse") {
  const auto against = [](double winograd) {
    return choose_winners(std::vector{finalist(1, Rank::Default), finalist(0.9, Rank::Challenger),
                                      finalist(winograd, Rank::Challenger, "winograd")},
                          0);
  };
  CHECK(against(0.5) == Indices{2, 1});
  CHECK(against(0.95) == Indices{1});
}

TEST_CASE("another accuracy class does not take over by noise") {
  const std::vector finalists{finalist(1, Rank::Incumbent, "winograd"),
                              finalist(0.9, Rank::Default)};
  CHECK(choose_winners(finalists, 0) == Indices{1, 0});
  CHECK(choose_winners(finalists, 0.8) == Indices{0});
}

}  // namespace
}  // namespace aoe::tuner
