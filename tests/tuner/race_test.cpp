// When the loop races its winners, and what it makes of the times.
#include "tests/catch.h"
#include "tests/tuner/made_up_run.h"

namespace aoe::tuner::test {
namespace {

struct RacedRun : MadeUpRun {
  RacedRun() {
    options.max_trials = 1;
    problem().facts.origin.emplace();
  }
};

TEST_CASE_METHOD(RacedRun, "a race that cannot be held is held by a later run, and only once") {
  race.error = "it crashed";
  CHECK_FALSE(run().race);
  CHECK_THAT(warnings, mentions("could not be raced") && mentions("it crashed"));

  race = {.unusable = "there is no Python"};
  CHECK(run().status == Status::Skipped);
  CHECK_THAT(warnings, mentions("there is no Python") && mentions("--python"));

  race = {};
  CHECK(run().race.value().won);

  race = {};
  warnings.clear();
  CHECK(run().race.value().our_us == 10);
  CHECK(race.races == 0);
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(RacedRun, "a small lead is proved by more rounds, also under a short budget") {
  options.time_budget_s = 1.7;
  options.max_trials.reset();
  race = {.our_us = 48, .busy = GENERATE(false, true)};
  CHECK(run().race.value().won);
}

TEST_CASE_METHOD(RacedRun, "a lead within the noise gets a second race, and is then a tie") {
  race.our_us = 49.9;
  CHECK_FALSE(run().race.value().won);
  CHECK(race.races == 2);
  CHECK(run().race.value().our_us == 50);
}

TEST_CASE_METHOD(RacedRun,
                 "a race on a busy machine is marked, held again, and overturns no other") {
  race = {.our_us = 90, .busy = true};
  CHECK(run().race.value().in_doubt);

  race = {};
  const RaceReport banked = run().race.value();
  CHECK(banked.in_doubt);
  CHECK_FALSE(banked.won);
  CHECK(race.races == 0);

  // A run that has other races to hold includes this one.
  problems.emplace_back(4, 1e-4).facts.origin.emplace();
  run();
  problems.pop_back();
  const RaceReport settled = run().race.value();
  CHECK_FALSE(settled.in_doubt);
  CHECK(settled.won);

  race = {.our_us = 90, .busy = true};
  repeat = true;
  CHECK(run().race.value().won);
  repeat = false;
  CHECK(run().race.value().our_us == 10);

  release = "10";
  CHECK(run().race.value().in_doubt);
}

TEST_CASE_METHOD(RacedRun, "the survey starts where similar shapes gained most on the framework") {
  const auto use_sizes = [&](const std::vector<std::int64_t>& sizes) {
    problems.clear();
    for (const std::int64_t size : sizes) {
      problems.emplace_back(size, 1e-6 * static_cast<double>(size)).facts.origin.emplace();
    }
  };
  const bool small_gained = GENERATE(true, false);
  for (const std::int64_t size : {1024, 32}) {
    use_sizes({size});
    race.our_us = (size == 32) == small_gained ? 1 : 40;
    run();
  }

  use_sizes({512, 64});
  observer.progress = [&](const RunProgress& now) { interruption.stop = now.reached > 0; };
  const std::vector<JobReport> all = run_all();
  CHECK(report_of(all, small_gained ? 1 : 0).status == Status::Added);
  CHECK(report_of(all, small_gained ? 0 : 1).status == Status::Unreached);
}

}  // namespace
}  // namespace aoe::tuner::test
