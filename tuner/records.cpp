#include "tuner/records.h"

#include <algorithm>
#include <utility>

namespace aoe::tuner {

using bank::SearchState;

/// Makes the record a winner, unless it is stale or its tiling is not in the space.
void Records::add_if_current(bank::Record record) {
  const int version = problem_->info().version;
  if (record.generator_version < version) replaced_ids_.push_back(record.id);
  if (record.generator_version != version) return;
  if (auto tiling = search::parse_tiling(problem_->space(), record.tiling)) {
    earlier_trials_ = std::max(earlier_trials_, record.trials);
    earlier_state_ = std::max(earlier_state_, record.state);
    winners_.push_back({std::move(record), std::move(*tiling)});
  }
}

bool Records::load_if_tuned() {
  const ProblemInfo& info = problem_->info();
  for (bank::Match& match : context_->snapshot.exact(info.key, info.accuracy_classes)) {
    add_if_current(std::move(match.record));
  }
  const bool resume = earlier_state_ == SearchState::Interrupted && !context_->options.provisional;
  const bool tuned = !winners_.empty() && !resume;
  winners_.resize(tuned ? 1 : 0);
  if (tuned) stored_state_ = earlier_state_;
  return tuned;
}

std::vector<search::Tiling> Records::load_for_search() {
  const ProblemInfo& info = problem_->info();
  // The custom bank is read again, as a colleague may have stored a winner since the run began.
  for (bank::Record& record : context_->bank.value().records(info.key)) {
    if (std::ranges::count(info.accuracy_classes, record.accuracy_class) > 0) {
      add_if_current(std::move(record));
    }
  }
  std::vector<search::Tiling> starts;
  for (bank::Match& match : context_->snapshot.lookup(info.key, info.accuracy_classes, 4)) {
    starts.push_back(search::refit_tiling(problem_->space(), match.record.tiling));
    if (match.builtin && match.source == bank::MatchKind::Exact)
      add_if_current(std::move(match.record));
  }
  return starts;
}

void Records::add_candidates(Candidates& candidates) {
  for (Winner& winner : winners_) winner.candidate = &candidates.add(winner.tiling);
  if (!winners_.empty()) incumbent_ = winners_.front().candidate;
}

bool Records::is_winner(const Candidate& candidate) const {
  return std::ranges::find(winners_, &candidate, &Winner::candidate) != winners_.end();
}

void Records::set_winners(std::vector<Winner> winners) {
  for (const Winner& winner : winners_) replaced_ids_.push_back(winner.record.id);
  winners_ = std::move(winners);
}

SearchState Records::state_after(std::optional<Stop> stop) const {
  auto state = SearchState::Finished;
  if (!stop || stop == Stop::Interrupted) state = SearchState::Interrupted;
  if (stop == Stop::Budget || stop == Stop::MaxTrials) {
    state = context_->options.provisional ? SearchState::Interrupted : SearchState::CutShort;
  }
  return std::max(state, earlier_state_);
}

void Records::store(double default_us, std::int64_t trials, std::optional<Stop> stop) {
  const ScopedTimer timer(*context_, context_->spent.bank_s);
  const ProblemInfo& info = problem_->info();
  stored_state_ = state_after(stop);
  for (Winner& winner : winners_) {
    bank::Record& record = winner.record;
    // The search concentrated on the overall winner's accuracy class. A run that rules that class
    // out must still search the others, so their records do not take on this search's state.
    SearchState state = record.id.empty() ? SearchState::Interrupted : record.state;
    if (&winner == &winners_.front()) state = *stored_state_;
    replaced_ids_.push_back(record.id);
    record = {.key = info.key,
              .accuracy_class = winner.candidate->accuracy_class,
              .op = info.op,
              .description = info.description,
              .tiling = record.tiling,
              .tuned_us = record.tuned_us,
              .default_us = default_us,
              .generator_version = info.version,
              .compiler = problem_->compiler(),
              .trials = earlier_trials_ + trials,
              .state = state};
    problem_->cache(*winner.candidate);
    record.id = context_->uncommitted.add(record, replaced_ids_);
  }
}

}  // namespace aoe::tuner
