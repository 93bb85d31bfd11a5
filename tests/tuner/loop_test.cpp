// The loop's search, budget and records.
#include <set>

#include "tests/catch.h"
#include "tests/tuner/made_up_run.h"

namespace aoe::tuner::test {

using search::Failure;

TEST_CASE_METHOD(MadeUpRun, "a tuned problem is banked, skipped, and searched on by REPEAT_TUNE") {
  const JobReport first = run();
  CHECK(first.status == Status::Added);
  CHECK(first.strategy == "GA");
  CHECK(first.trials == 2);
  REQUIRE(records().size() == 1);
  CHECK(records()[0].tiling == first.tiling);

  const JobReport second = run();
  CHECK(second.status == Status::Skipped);
  CHECK(second.cut_short);
  CHECK(second.tuned_us == first.tuned_us);
  CHECK(simulated_s == 0);

  options.strategy = "RL";
  options.max_trials = 40;
  repeat = true;
  const JobReport third = run();
  CHECK(third.strategy == "RL");
  CHECK(third.status == Status::Updated);
  CHECK(third.before_us.value() == Approx(first.tuned_us.value()).epsilon(0.02));
  CHECK(third.tuned_us < third.before_us);
  REQUIRE(records().size() == 1);
  CHECK(records()[0].trials == 42);
}

TEST_CASE_METHOD(MadeUpRun, "a search finds the optimum, measures nothing twice, and stalls") {
  options.max_trials.reset();
  const JobReport report = run();
  CHECK(problem().true_s(report.tiling) <= 1.011e-3);
  CHECK(report.default_us.value() == Approx(2450).epsilon(0.01));
  CHECK(report.stop == Stop::Stalled);
  CHECK(records().at(0).state == bank::SearchState::Finished);
  CHECK(std::set(problem().tried.begin(), problem().tried.end()).size() == problem().tried.size());

  repeat = true;
  CHECK(run().status == Status::Kept);
}

TEST_CASE_METHOD(MadeUpRun, "a search ends at its roofline") {
  options.max_trials = 200;
  problem().facts.heavy = false;
  problem().bound_s = 1e-3;
  const JobReport report = run();
  CHECK(report.stop == Stop::Roofline);
  CHECK(report.trials < 100);
}

TEST_CASE_METHOD(MadeUpRun, "a machine that slows down hides no gain") {
  options.max_trials = 80;
  problem().machine_slowdown = [] { return 1 + std::floor(simulated_s * 2); };
  CHECK(problem().true_s(run().tiling) <= 1.021e-3);
}

TEST_CASE_METHOD(MadeUpRun, "a run fills its budget without overrunning it") {
  const double budget_s = GENERATE(1.0, 3.0, 10.0);
  options.time_budget_s = budget_s;
  options.max_trials.reset();
  for (std::int64_t size = 1; size < 8; ++size) problems.emplace_back(size, 1e-3);
  const std::vector<JobReport> all = run_all();
  CHECK(simulated_s <= kOverrun * budget_s);
  CHECK(simulated_s >= 0.6 * budget_s);
  CHECK(all.front().status == Status::Added);
  for (const JobReport& one : all) {
    CHECK((one.status == Status::Added || one.reason == "the time budget ran out"));
  }
}

TEST_CASE_METHOD(MadeUpRun, "every default has a record before any search begins") {
  options.time_budget_s = 3;
  options.max_trials.reset();
  for (std::int64_t size = 1; size < 40; ++size) problems.emplace_back(size, 1e-4);
  problem().facts.calls = 1000;
  const std::vector<JobReport> all = run_all();
  CHECK(std::ranges::count(all, Status::Added, &JobReport::status) == 40);
  CHECK(report_of(all, 0).trials > 4);
}

TEST_CASE_METHOD(MadeUpRun, "most trials go to the problem that a step spends most on") {
  options.time_budget_s = 3;
  options.max_trials.reset();
  problems.emplace_back(32, 1e-3).facts.calls = 30;
  const std::vector<JobReport> all = run_all();
  CHECK(report_of(all, 0).status == Status::Added);
  CHECK(report_of(all, 1).trials > 3 * report_of(all, 0).trials);
}

TEST_CASE_METHOD(MadeUpRun, "a similar problem starts from the best that the bank has") {
  options.max_trials = 80;
  const std::string best = run().tiling;
  problems = {{128, 2e-3}};
  options.max_trials = 2;
  CHECK(run().tiling == best);
}

TEST_CASE_METHOD(MadeUpRun, "a candidate that fails costs only itself") {
  options.max_trials = 60;
  problem().failure = [](const search::Tiling& tiling) {
    return tiling[0] % 2 == 1 ? std::optional(Failure::WrongResult) : std::nullopt;
  };
  const JobReport report = run();
  CHECK(report.status == Status::Added);
  CHECK(report.failures.at("wrong result") > 1);
  CHECK(search::parse_tiling(problem().space(), report.tiling).value()[0] % 2 == 0);
  CHECK(std::ranges::count(warnings, '\n') == 1);
}

TEST_CASE_METHOD(MadeUpRun, "a problem with no working candidate fails, and is not banked") {
  options.max_trials.reset();
  problem().failure = [](const search::Tiling&) { return Failure::Crash; };
  const JobReport report = run();
  CHECK(report.status == Status::Failed);
  CHECK(report.trials == 8);
  CHECK_THAT(report.reason, mentions("crash"));
  CHECK(records().empty());
}

TEST_CASE_METHOD(MadeUpRun, "a bug in one problem does not end the run") {
  problems.emplace_back(32, 1e-3);
  problem().accuracy_class = [](const search::Tiling&) -> std::string {
    throw std::logic_error("a bug");
  };
  const std::vector<JobReport> all = run_all();
  CHECK(report_of(all, 0).reason == "internal error: a bug");
  CHECK(report_of(all, 1).status == Status::Added);
}

TEST_CASE_METHOD(MadeUpRun, "the best direct tiling is stored beside a faster, less accurate one") {
  options.max_trials = 80;
  problem().facts.accuracy_classes = {"", "winograd"};
  problem().accuracy_class = [](const search::Tiling& tiling) {
    return tiling[0] > 4 ? "winograd" : "";
  };
  run();
  REQUIRE(records().size() == 2);
  CHECK(records()[0].accuracy_class == "winograd");
  CHECK(records()[1].accuracy_class.empty());

  // The direct class has hardly been searched, so a run that is limited to it does not skip.
  problem().facts.accuracy_classes = {""};
  CHECK(run().status != Status::Skipped);
}

TEST_CASE_METHOD(MadeUpRun, "an incumbent is timed again, whatever time its record claims") {
  run();
  bank::Record claim = records().at(0);
  claim.tuned_us = 1e-3;
  bank::Bank(bank_folder).store(claim, {claim.id});
  repeat = true;
  CHECK(run().tuned_us >= 1000);
  REQUIRE(records().size() == 1);
  CHECK(records()[0].tuned_us >= 1000);
}

TEST_CASE_METHOD(MadeUpRun, "a record of an earlier version is a miss, and is replaced") {
  run();
  problem().facts.version = 2;
  CHECK(run().status == Status::Added);
  REQUIRE(records().size() == 1);
  CHECK(records()[0].generator_version == 2);
}

TEST_CASE_METHOD(MadeUpRun, "an interrupted search keeps its record, and is resumed") {
  options.max_trials = 100;
  problems.emplace_back(4, 1e-4);
  observer.progress = [&](const RunProgress& now) { interruption.stop = now.reached > 0; };
  const std::vector<JobReport> all = run_all();
  CHECK(report_of(all, 0).status == Status::Added);
  CHECK(report_of(all, 1).reason == "the run was interrupted");
  CHECK(records().at(0).state == bank::SearchState::Interrupted);

  observer.progress = [](const RunProgress&) {};
  interruption.stop = false;
  options.max_trials = 2;
  CHECK(run().trials == 2);
  CHECK(records().at(0).state == bank::SearchState::CutShort);
}

TEST_CASE_METHOD(MadeUpRun, "NO_TUNE times the default, and leaves the bank alone") {
  options.tuning = false;
  const JobReport report = run();
  CHECK(report.default_us.value() == Approx(2450).epsilon(0.01));
  CHECK(report.tuned_us == report.default_us);
  CHECK(report.strategy.empty());
  CHECK_FALSE(std::filesystem::exists(bank_folder));
}

TEST_CASE_METHOD(MadeUpRun, "what cannot be measured in this run is reported, and not attempted") {
  SECTION("budget") { options.time_budget_s = 1e-3; }
  SECTION("memory") { problem().facts.unmeasurable = "it is too large"; }
  const JobReport report = run();
  CHECK(report.status == Status::Unreached);
  CHECK_THAT(report.reason, mentions(options.time_budget_s ? "budget" : "too large"));
  CHECK(simulated_s == 0);
}

}  // namespace aoe::tuner::test
