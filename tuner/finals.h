// A job's finals: the interleaved comparison that decides which candidates the bank gets.
#pragma once

#include <optional>
#include <vector>

#include "tuner/candidates.h"
#include "tuner/context.h"
#include "tuner/measure/finalists.h"
#include "tuner/records.h"

namespace aoe::tuner {

/// From the latest finals.
struct FinalTimes {
  std::optional<double> default_us;  ///< Empty if the default failed.
  double before_us = 0;              ///< Of the incumbent, or of the default if there was none.
  double tuned_us = 0;
};

class Finals {
 public:
  Finals(Problem& problem, TuneContext& context, Candidates& candidates, Records& records)
      : problem_(&problem), context_(&context), candidates_(&candidates), records_(&records) {}

  /// Picks the candidates that may beat a winner, and deletes the artifacts of those that are too
  /// slow ever to do so. It follows each batch of trials, which took `trials_s` of the budget.
  void select_challengers(double trials_s);
  void cancel_pending() { challenger_gain_ = 0; }

  /// Whether there is anything to decide.
  [[nodiscard]] bool needed() const { return !times_ || challenger_gain_ > 0; }
  /// Whether finals are worth holding now, in the middle of the search.
  [[nodiscard]] bool due() const;
  [[nodiscard]] double cost_s() const;

  /// Holds the finals. If the result is `ok`, `Records` has been given the new winners.
  /// While the search goes on, a lone entrant is not timed again.
  Measurement run(bool searching, const support::Deadline& deadline);
  /// Empty until finals have been held.
  [[nodiscard]] const std::optional<FinalTimes>& times() const { return times_; }

 private:
  [[nodiscard]] std::vector<Candidate*> entrants() const;
  Measurement hold(bool searching, const support::Deadline& deadline, Candidate*& culprit);
  void apply(const std::vector<Candidate*>& entrants, const std::vector<Finalist>& finalists,
             double contention);

  Problem* problem_;
  TuneContext* context_;
  Candidates* candidates_;
  Records* records_;
  std::vector<Candidate*> challengers_;
  double challenger_gain_ = 0;  ///< The share of the winner's time that the best challenger saves.
  double trials_s_ = 0;         ///< Spent on trials since the latest finals.
  std::optional<FinalTimes> times_;
};

}  // namespace aoe::tuner
