// A problem, a racer and a clock that are all made up, so that the loop's tests take no real time
// and do not depend on the scheduler.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <deque>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "tests/temp_folder.h"
#include "tuner/loop.h"

namespace aoe::tuner::test {

/// Only the made-up work advances it.
inline double simulated_s = 0;
inline double simulated_clock() { return simulated_s; }

/// It has the knobs x and y, each from 0 to 15. The default is x=0 y=0, which takes 2.45 times as
/// long as the optimum at x=9 y=8. A candidate's source and artifact are its tiling's text.
class MadeUpProblem : public Problem {
 public:
  static constexpr double kBuildS = 0.05;

  MadeUpProblem(std::int64_t size, double best_s) : optimum_s(best_s) {
    facts = {.key = {"made-up", {size}, "v"},
             .op = "made-up",
             .description = fmt::format("size {}", size),
             .estimate_s = optimum_s};
    std::vector<std::int64_t> values(16);
    std::iota(values.begin(), values.end(), 0);
    space_ = {.knobs = {{"x", values}, {"y", values}}, .starts = {{0, 0}}};
  }

  [[nodiscard]] double true_s(const search::Tiling& tiling) const {
    return optimum_s * (1 + (std::pow(tiling[0] - 9, 2) + std::pow(tiling[1] - 8, 2)) / 100);
  }
  [[nodiscard]] double true_s(const std::string& tiling) const {
    return true_s(search::parse_tiling(space_, tiling).value());
  }

  [[nodiscard]] const ProblemInfo& info() const override { return facts; }
  const search::Space& space() override { return space_; }
  Candidate generate(const search::Tiling& tiling) override {
    return {search::format_tiling(space_, tiling), accuracy_class(tiling)};
  }
  std::vector<toolchain::Build> build(std::span<const std::string> sources,
                                      const Deadline& deadline) override {
    std::vector<toolchain::Build> builds;
    for (const std::string& source : sources) {
      const bool late = deadline.left_s() < kBuildS;
      simulated_s += std::min(kBuildS, deadline.left_s());
      builds.push_back({.library = late ? "" : "/nonexistent/" + source, .cancelled = late});
    }
    return builds;
  }
  [[nodiscard]] std::string compiler() const override { return "made-up"; }
  Measurement trial(const Candidate& candidate, double /*best_s*/,
                    const Deadline& deadline) override {
    if (deadline.passed()) return {.cancelled = true};
    tried.push_back(candidate.tiling());
    return {.seconds = call(candidate), .failure = failure(candidate.tiling()), .error = "made up"};
  }
  Measurement compare(std::span<const Candidate* const> candidates, const Rounds& rounds,
                      const Deadline& deadline) override {
    if (deadline.passed()) return {.cancelled = true};
    Measurement result{.rounds = std::vector<std::vector<double>>(candidates.size())};
    for (int round = 0; round < rounds.count; ++round) {
      for (std::size_t i = 0; i < candidates.size(); ++i) {
        result.rounds[i].push_back(call(*candidates[i]));
      }
    }
    return result;
  }
  double roofline_s(double /*best_s*/, const Deadline& /*deadline*/) override { return bound_s; }

  ProblemInfo facts;
  double optimum_s;
  double bound_s = 0;
  std::function<double()> machine_slowdown = [] { return 1; };
  std::function<std::optional<search::Failure>(const search::Tiling&)> failure =
      [](const search::Tiling&) { return std::nullopt; };
  std::function<std::string(const search::Tiling&)> accuracy_class = [](const search::Tiling&) {
    return "";
  };
  std::vector<search::Tiling> tried;

 private:
  double call(const Candidate& candidate) {
    const double noise = 1 + 0.004 * static_cast<double>(random_()) / std::mt19937::max();
    const double seconds = true_s(candidate.tiling()) * machine_slowdown() * noise;
    simulated_s += seconds;
    return seconds;
  }

  search::Space space_;
  std::mt19937 random_{1};
};

/// What a made-up racer answers. The framework's kernel always takes 50 us.
struct RaceScript {
  double our_us = 10;
  bool busy = false;
  std::string error;
  std::string unusable;
  int races = 0;  ///< Counts those that were held.
  std::vector<nlohmann::json> step_replies;
  int steps = 0;
};

class MadeUpRacer : public Racer {
 public:
  explicit MadeUpRacer(RaceScript& script) : script_(&script) {}

  bool ready(const support::Deadline& /*deadline*/) override { return script_->unusable.empty(); }
  [[nodiscard]] std::string unusable() const override { return script_->unusable; }
  RaceTimes race(const ProblemInfo& /*problem*/, std::span<const std::filesystem::path> kernels,
                 double seconds, const support::Deadline& /*deadline*/) override {
    simulated_s += seconds;
    ++script_->races;
    const auto rounds = static_cast<std::size_t>(std::lround(seconds / 0.002));
    return {"9",
            std::vector(rounds, 50.0),
            {kernels.size(), {std::vector(rounds, script_->our_us)}},
            script_->busy,
            script_->error};
  }
  nlohmann::json time_step(const nlohmann::json& /*request*/,
                           const support::Deadline& /*deadline*/) override {
    ++script_->steps;
    return script_->step_replies.at(static_cast<std::size_t>(script_->steps - 1));
  }

 private:
  RaceScript* script_;
};

/// Runs share a bank, which is a real one.
struct MadeUpRun {
  MadeUpRun() {
    options.clock = simulated_clock;
    options.max_trials = 2;
    options.interruption = &interruption;
    observer.log = [this](Level level, const std::string& message) {
      if (level == Level::Warning) warnings += message + '\n';
    };
  }

  std::vector<JobReport> run_all() {
    options.started_s = simulated_s = 0;
    TuneContext context{.options = options,
                        .observer = observer,
                        .snapshot = bank::Snapshot({.folder = bank_folder}),
                        .bank_folder = bank_folder,
                        .repeat = repeat,
                        .framework_release = release};
    std::vector<Problem*> pointers;
    for (MadeUpProblem& one : problems) pointers.push_back(&one);
    Loop loop(pointers, context, {[this] { return std::make_unique<MadeUpRacer>(race); }});
    loop.run();
    return loop.reports();
  }
  JobReport run() { return report_of(run_all(), 0); }
  [[nodiscard]] JobReport report_of(const std::vector<JobReport>& all, std::size_t index) const {
    return *std::ranges::find(all, problems.at(index).facts.key.text(), &JobReport::key);
  }
  [[nodiscard]] std::vector<bank::Record> records() const {
    return bank::Bank(bank_folder).records(problems.at(0).facts.key);
  }
  MadeUpProblem& problem() { return problems.at(0); }

  TempFolder folder;
  std::filesystem::path bank_folder = folder.path() / "chip";
  std::deque<MadeUpProblem> problems{{64, 1e-3}};
  support::Interruption interruption;
  LoopOptions options;
  Observer observer;
  bool repeat = false;
  std::string release = "9";
  RaceScript race;
  std::string warnings;
};

}  // namespace aoe::tuner::test
