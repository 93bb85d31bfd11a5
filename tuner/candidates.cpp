#include "tuner/candidates.h"

#include <algorithm>
#include <utility>

#include "support/digest.h"
#include "tuner/measure/statistics.h"

namespace aoe::tuner {

Candidate& Candidates::add(const search::Tiling& tiling) {
  Candidate generated = problem_->generate(tiling);
  const std::string digest = support::digest(generated.source);
  const auto [entry, is_new] = by_digest_.try_emplace(digest, std::move(generated));
  Candidate& candidate = entry->second;
  if (is_new) waiting_.push_back(&candidate);
  if (std::ranges::find(candidate.tilings, tiling) == candidate.tilings.end()) {
    candidate.tilings.push_back(tiling);
    if (candidate.outcome) strategy_->tell(tiling, *candidate.outcome);
  }
  return candidate;
}

bool Candidates::propose(std::size_t count, const std::vector<std::string>& hints) {
  for (const std::string& hint : hints) {
    if (waiting_.size() < count && hints_taken_.insert(hint).second) {
      add(search::refit_tiling(problem_->space(), hint));
    }
  }
  // The rest of a space may consist of tilings whose sources have all been measured.
  constexpr int kMostRepeats = 32;
  for (int repeats = 0; waiting_.size() < count && repeats < kMostRepeats;) {
    const std::vector<search::Tiling> proposals = strategy_->ask(count - waiting_.size());
    if (proposals.empty()) break;
    for (const search::Tiling& tiling : proposals) {
      const std::size_t before = waiting_.size();
      add(tiling);
      repeats += static_cast<int>(waiting_.size() == before);
    }
  }
  return !waiting_.empty();
}

void Candidates::set_outcome(Candidate& candidate, const search::Outcome& outcome) {
  candidate.outcome = outcome;
  candidate.readings.assign(outcome.ok() ? 1 : 0, outcome.seconds);
  std::erase(waiting_, &candidate);
  outcome_changed(candidate);
}

void Candidates::add_reading(Candidate& candidate, double seconds) {
  candidate.readings.push_back(seconds);
  candidate.outcome = search::Outcome::timed(median(candidate.readings));
  outcome_changed(candidate);
}

void Candidates::outcome_changed(Candidate& candidate) {
  for (const search::Tiling& tiling : candidate.tilings) {
    strategy_->tell(tiling, candidate.outcome.value());
  }
  std::erase(ranking_, &candidate);
  if (!candidate.ok()) return;
  ranking_.insert(std::ranges::upper_bound(ranking_, candidate.seconds(), {}, &Candidate::seconds),
                  &candidate);
}

const Candidate* Candidates::hint() const {
  if (ranking_.empty()) return nullptr;
  const Candidate* best = ranking_.front();
  return !default_->ok() || best->seconds() < 0.97 * default_->seconds() ? best : nullptr;
}

}  // namespace aoe::tuner
