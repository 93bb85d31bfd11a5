// One problem's part in a run. It ties together the search, trials, finals, records and race, which
// each keep their own state. The loop decides when each step is taken.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tuner/budget.h"
#include "tuner/candidates.h"
#include "tuner/finals.h"
#include "tuner/race/race.h"
#include "tuner/records.h"
#include "tuner/trials.h"

namespace aoe::tuner {

class Job {
 public:
  using Deadline = support::Deadline;

  Job(Problem& problem, TuneContext& context) : problem_(&problem), context_(&context) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  [[nodiscard]] Problem& problem() const { return *problem_; }
  [[nodiscard]] const ProblemInfo& info() const { return problem_->info(); }
  [[nodiscard]] bool skipped() const { return skipped_; }
  /// Whether it still wants trials.
  [[nodiscard]] bool searching() const { return searching_; }
  /// Whether it has timed a working candidate.
  [[nodiscard]] bool reached() const { return !gave_up_ && candidates_.best_s() > 0; }
  /// Until a candidate has been timed, the times are estimates.
  [[nodiscard]] SearchProgress progress() const;
  /// Its best candidate, if that is worth trying on similar problems.
  [[nodiscard]] const Candidate* hint() const { return candidates_.hint(); }
  /// See `Loop::cache_runners_up`. Empty if there were no finals, or the default failed.
  [[nodiscard]] std::vector<const Candidate*> runners_up(std::size_t count) const;
  [[nodiscard]] JobReport report() const;

  /// Reads the bank, and ends the job at once if its problem is tuned or cannot be measured.
  void look_up();
  /// Adds candidates until about `count` are waiting, taking new `hints` first. The first call adds
  /// the default and the bank's winners in any case.
  void propose(std::size_t count, const std::vector<std::string>& hints);
  /// Builds the waiting candidates of the jobs, whose sources the first one's problem must take.
  static void build(std::span<Job* const> jobs, const Deadline& deadline);
  /// Whether the bank has a record of a similar problem, which is used while this one has none.
  [[nodiscard]] bool has_neighbour() const;
  /// Gives the waiting candidates their trials. None starts after `last_start`.
  void measure(const Deadline& last_start, const Deadline& deadline);
  /// Ends the search. The next `commit` stores that it has ended.
  void stop(Stop why);
  /// Ends the job with `status`. If it has already held finals, it keeps their result instead.
  void give_up(Status status, const std::string& reason);

  [[nodiscard]] bool commit_is_due() const { return finals_.due(); }
  /// Holds finals if they are needed, and stores what has changed.
  void commit(const Deadline& deadline);

  [[nodiscard]] bool needs_race() const { return has_result() && race_.needed(); }
  [[nodiscard]] bool verdict_in_doubt() const { return race_.result() && race_.result()->in_doubt; }
  /// With `again`, winners that have a verdict are raced too.
  void race(bool again, const Deadline& deadline);
  /// The time that `commit` and `race` would take if the run ended now.
  [[nodiscard]] double closing_cost_s() const;

 private:
  struct GaveUp {
    Status status;
    std::string reason;
  };

  void start_search();
  [[nodiscard]] std::string strategy() const;
  [[nodiscard]] bool has_result() const { return !gave_up_ && (skipped_ || finals_.times()); }

  Problem* problem_;
  TuneContext* context_;
  Candidates candidates_{*problem_};
  Records records_{*problem_, *context_};
  Trials trials_{*problem_, *context_, candidates_, records_};
  Finals finals_{*problem_, *context_, candidates_, records_};
  Race race_{*problem_, *context_, records_};

  bool skipped_ = false;
  bool searching_ = true;
  bool beyond_default_ = false;  ///< It has been asked for more than its default.
  std::optional<Stop> stop_;
  std::optional<GaveUp> gave_up_;
  bool unstored_ = false;  ///< The winners or the search's state have changed since the last store.

  // Inputs to `progress`.
  std::optional<double> roofline_s_;
  std::optional<double> likely_speedup_;
  double trial_cost_s_ = SearchProgress{}.trial_cost_s;
  double batch_s_ = 0;  ///< The budget spent on the batch that is under way.
};

}  // namespace aoe::tuner
