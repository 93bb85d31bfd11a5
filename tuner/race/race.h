// A job's race: it times the winners against the framework's kernel, and stores the verdicts.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "tuner/context.h"
#include "tuner/records.h"

namespace aoe::tuner {

class Race {
 public:
  Race(Problem& problem, TuneContext& context, const Records& records)
      : problem_(&problem), context_(&context), records_(&records) {}

  /// For a job that is skipped: takes its winner's verdict from the bank, if there is one.
  void load_verdict();
  /// The framework's time divided by ours, in a banked race of a similar shape. Empty if there is
  /// none, or if the problem has a verdict of its own.
  [[nodiscard]] std::optional<double> likely_speedup() const;

  /// Whether a winner lacks its verdict.
  [[nodiscard]] bool needed() const;
  /// Races the winners that lack a verdict, or with `again` all of them. They must be built.
  void run(bool again, const support::Deadline& deadline);
  /// It allows for the extra rounds that a close race needs, which are not the rule.
  [[nodiscard]] double cost_s(double call_s) const {
    return last_race_s_ > 0 ? 1.5 * last_race_s_ : 0.02 + 15 * call_s;
  }

  /// Of the overall winner's latest race.
  [[nodiscard]] const std::optional<RaceReport>& result() const { return result_; }

 private:
  [[nodiscard]] bool has_verdict(const Winner& winner) const;
  [[nodiscard]] std::optional<bank::Verdict> banked_verdict(const std::string& its_class) const;
  RaceTimes time_kernels(std::span<const std::filesystem::path> kernels,
                         const support::Deadline& deadline);
  void store_verdict(const Winner& winner, const RaceTimes& times, const RaceTimes::Kernel& kernel);

  Problem* problem_;
  TuneContext* context_;
  const Records* records_;
  // These two are by accuracy class.
  std::map<std::string, std::string> raced_tilings_;
  std::map<std::string, bank::Verdict> stored_;  ///< In this run, so the snapshot lacks them.
  std::optional<RaceReport> result_;
  bool failed_ = false;
  double last_race_s_ = 0;
};

}  // namespace aoe::tuner
