#include "search/history.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace aoe::search {
namespace {

std::size_t knobs_apart(const Tiling& a, const Tiling& b) {
  std::size_t count = 0;
  for (std::size_t k = 0; k < a.size(); ++k) count += a[k] != b[k] ? 1 : 0;
  return count;
}

}  // namespace

bool History::mark_asked(const Tiling& tiling) { return known_.try_emplace(tiling).second; }

void History::record(const Tiling& tiling, const Outcome& outcome) {
  if (outcome.ok() && (!std::isfinite(outcome.seconds) || outcome.seconds < 0)) {
    throw std::logic_error("a search was told a time that is negative or not finite");
  }
  std::optional<std::size_t>& index = known_[tiling];
  if (index) {
    trials_[*index].outcome = outcome;
    std::erase(ranking_, *index);
  } else {
    index = trials_.size();
    trials_.push_back({tiling, outcome});
  }
  const auto seconds = [this](std::size_t i) {
    const Outcome& told = trials_[i].outcome;
    return told.ok() ? told.seconds : std::numeric_limits<double>::infinity();
  };
  ranking_.insert(std::ranges::upper_bound(ranking_, seconds(*index), {}, seconds), *index);
}

double History::speed(const Outcome& outcome) const {
  if (!outcome.ok()) return 0;
  return outcome.seconds > 0 ? ranked(0).outcome.seconds / outcome.seconds : 1;
}

std::vector<Tiling> History::elite(std::size_t count, std::size_t spacing) const {
  std::vector<Tiling> chosen;
  for (const std::size_t index : ranking_) {
    const Trial& trial = trials_[index];
    if (chosen.size() == count || !trial.outcome.ok()) break;
    const auto too_close = [&](const Tiling& other) {
      return knobs_apart(trial.tiling, other) < spacing;
    };
    if (std::ranges::none_of(chosen, too_close)) chosen.push_back(trial.tiling);
  }
  return chosen;
}

std::vector<const Trial*> History::representatives(std::size_t count) const {
  std::vector<const Trial*> chosen;
  std::vector<const Trial*> rest;
  for (std::size_t rank = 0; rank < ranking_.size(); ++rank) {
    const bool fast = rank < count / 3;
    const bool late = ranking_[rank] + count / 3 >= trials_.size();
    (fast || late ? chosen : rest).push_back(&ranked(rank));
  }
  const std::size_t room = std::min(count - chosen.size(), rest.size());
  for (std::size_t i = 0; i < room; ++i) chosen.push_back(rest[i * rest.size() / room]);
  return chosen;
}

}  // namespace aoe::search
