// A job's records: those that it loads from the bank, and the winners that it stores there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tuner/budget.h"
#include "tuner/candidates.h"
#include "tuner/context.h"

namespace aoe::tuner {

/// A tiling that the bank holds, or is about to.
struct Winner {
  bank::Record record;  ///< Its id is empty until it is stored.
  search::Tiling tiling;
  Candidate* candidate = nullptr;  ///< Null before `Records::add_candidates`.
};

class Records {
 public:
  Records(Problem& problem, TuneContext& context) : problem_(&problem), context_(&context) {}

  /// Returns whether the bank holds a search that need not be resumed. If so, the only winner is
  /// the record that a lookup at run time will return.
  bool load_if_tuned();
  /// Makes the problem's current records the winners. Returns tilings for the search to start from:
  /// the bank's best for this problem and for the nearest shapes.
  std::vector<search::Tiling> load_for_search();
  void add_candidates(Candidates& candidates);

  /// After finals there is one for each accuracy class, and the first is the overall winner.
  [[nodiscard]] const std::vector<Winner>& winners() const { return winners_; }
  [[nodiscard]] bool is_winner(const Candidate& candidate) const;
  /// The bank's best when the search began. Null if it had none.
  [[nodiscard]] const Candidate* incumbent() const { return incumbent_; }
  /// The records of the earlier winners are replaced at the next `store`.
  void set_winners(std::vector<Winner> winners);

  /// Adds the winners to the run's uncommitted entries. `stop` is empty while the search goes on.
  void store(double default_us, std::int64_t trials, std::optional<Stop> stop);

  [[nodiscard]] std::int64_t earlier_trials() const { return earlier_trials_; }
  /// Whether a budget ended the search of the stored record.
  [[nodiscard]] bool cut_short() const { return stored_state_ == bank::SearchState::CutShort; }

 private:
  void add_if_current(bank::Record record);
  [[nodiscard]] bank::SearchState state_after(std::optional<Stop> stop) const;

  Problem* problem_;
  TuneContext* context_;
  std::vector<Winner> winners_;
  const Candidate* incumbent_ = nullptr;
  std::vector<std::string> replaced_ids_;
  std::int64_t earlier_trials_ = 0;
  bank::SearchState earlier_state_ = bank::SearchState::Interrupted;
  std::optional<bank::SearchState> stored_state_;
};

}  // namespace aoe::tuner
