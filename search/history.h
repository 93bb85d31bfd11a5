// What one search has asked and been told.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "search/outcome.h"
#include "search/space.h"

namespace aoe::search {

struct Trial {
  Tiling tiling;
  Outcome outcome;
};

class History {
 public:
  /// Records that a tiling was asked. False if it was asked or told before.
  bool mark_asked(const Tiling& tiling);
  void record(const Tiling& tiling, const Outcome& outcome);
  [[nodiscard]] bool knows(const Tiling& tiling) const { return known_.contains(tiling); }

  /// In the order that they were first told.
  [[nodiscard]] const std::vector<Trial>& trials() const { return trials_; }
  /// Indices of trials, fastest first and failures last.
  [[nodiscard]] const std::vector<std::size_t>& ranking() const { return ranking_; }
  [[nodiscard]] const Trial& ranked(std::size_t rank) const { return trials_[ranking_[rank]]; }
  [[nodiscard]] bool any_success() const { return !trials_.empty() && ranked(0).outcome.ok(); }
  /// Speed as a share of the best so far: 1 for the best, 0 for a failure.
  [[nodiscard]] double speed(const Outcome& outcome) const;
  [[nodiscard]] std::size_t trials_since_best() const { return trials_.size() - 1 - ranking_[0]; }

  /// Up to `count` fast tilings, fastest first, no two of which differ in fewer than `spacing`
  /// knobs.
  [[nodiscard]] std::vector<Tiling> elite(std::size_t count, std::size_t spacing) const;
  /// Up to `count` trials that represent all of them: the fastest, the latest, and a spread of the
  /// rest.
  [[nodiscard]] std::vector<const Trial*> representatives(std::size_t count) const;

 private:
  /// Maps each tiling to its trial's index, once told.
  std::map<Tiling, std::optional<std::size_t>> known_;
  std::vector<Trial> trials_;
  std::vector<std::size_t> ranking_;
};

}  // namespace aoe::search
