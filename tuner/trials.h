// A job's trials: it gives each candidate that has been built a trial, and keeps the counts.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tuner/candidates.h"
#include "tuner/context.h"
#include "tuner/records.h"

namespace aoe::tuner {

struct TrialStats {
  std::int64_t count = 0;  ///< Timing a banked winner again does not count as a trial.
  std::int64_t since_gain = 0;
  std::map<std::string, std::int64_t> failures;  ///< By kind.
  std::string last_error;
  std::vector<Milestone> milestones;
};

class Trials {
 public:
  using Deadline = support::Deadline;

  Trials(Problem& problem, TuneContext& context, Candidates& candidates, const Records& records)
      : problem_(&problem), context_(&context), candidates_(&candidates), records_(&records) {}

  /// The waiting candidates that have not been built.
  [[nodiscard]] std::vector<Candidate*> unbuilt() const;
  /// A failure to build is the candidate's outcome.
  void set_build(Candidate& candidate, const toolchain::Build& build);
  /// Measures those that are built, and returns how many. After `last_start` it starts only the
  /// default and the winners. `anchor` is the overall winner, or null before the first finals.
  std::size_t run(const Candidate* anchor, const Deadline& last_start, const Deadline& deadline);

  [[nodiscard]] const TrialStats& stats() const { return stats_; }

 private:
  void set_result(Candidate& candidate, const Measurement& measurement);
  void report_failure(const Candidate& candidate, search::Failure failure,
                      const std::string& error);

  Problem* problem_;
  TuneContext* context_;
  Candidates* candidates_;
  const Records* records_;
  TrialStats stats_;
};

}  // namespace aoe::tuner
