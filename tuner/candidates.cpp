#include "tuner/candidates.h"

#include <algorithm>
#include <utility>

#include "compiler/plan/selection.h"
#include "compiler/toolchain/kernel_cache.h"
#include "support/digest.h"
#include "tuner/comparison.h"

namespace aoe::tuner {

Candidates::Candidates(const graph::Subgraph& subgraph, kernels::Target target,
                       const search::Space& space, std::unique_ptr<search::Strategy> strategy)
    : subgraph_(&subgraph),
      target_(std::move(target)),
      space_(&space),
      strategy_(std::move(strategy)) {}

Candidate& Candidates::enter(const search::Tiling& tiling) {
  kernels::Source source = kernels::generate(*subgraph_, target_, tiling);
  const auto [entry, is_new] = by_digest_.try_emplace(support::digest(source.body));
  Candidate& candidate = entry->second;
  if (is_new) {
    candidate.accuracy_class = plan::accuracy_class_of(*space_, tiling);
    candidate.source = std::move(source.body);
    candidate.tolerance = source.tolerance;
    waiting_.push_back(&candidate);
  }
  if (std::ranges::find(candidate.tilings, tiling) == candidate.tilings.end()) {
    candidate.tilings.push_back(tiling);
    if (candidate.outcome) strategy_->tell(tiling, *candidate.outcome);
  }
  return candidate;
}

bool Candidates::fill(std::size_t count) {
  // A space may hold little but other spellings of what was measured.
  constexpr int kMostRepeats = 32;
  for (int repeats = 0; waiting_.size() < count && repeats < kMostRepeats;) {
    const std::vector<search::Tiling> proposals = strategy_->ask(count - waiting_.size());
    if (proposals.empty()) break;
    for (const search::Tiling& tiling : proposals) {
      const std::size_t before = waiting_.size();
      enter(tiling);
      repeats += static_cast<int>(waiting_.size() == before);
    }
  }
  return !waiting_.empty();
}

void Candidates::record(Candidate& candidate, const search::Outcome& outcome) {
  candidate.outcome = outcome;
  candidate.readings.assign(outcome.ok() ? 1 : 0, outcome.seconds);
  std::erase(waiting_, &candidate);
  tell(candidate);
}

void Candidates::add_reading(Candidate& candidate, double seconds) {
  candidate.readings.push_back(seconds);
  candidate.outcome = search::Outcome::timed(median(candidate.readings));
  tell(candidate);
}

void Candidates::tell(const Candidate& candidate) {
  for (const search::Tiling& tiling : candidate.tilings) {
    strategy_->tell(tiling, candidate.outcome.value());
  }
}

std::vector<Candidate*> Candidates::ranking() {
  std::vector<Candidate*> passed;
  for (auto& [digest, candidate] : by_digest_) {
    if (candidate.ok()) passed.push_back(&candidate);
  }
  std::ranges::sort(passed, {}, &Candidate::seconds);
  return passed;
}

}  // namespace aoe::tuner
