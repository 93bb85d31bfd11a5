// What all strategies share. To read this folder, start with strategy.h and this file:
//
//   strategy_table           lists the strategies
//   model_guided_search      puts a batch together for GA and RL
//   genetic, reinforcement   propose many tilings for each trial, by `moves` and a `policy`
//   cost_model               selects among them, with a `gaussian_process` fitted to the `history`
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "search/history.h"
#include "search/random.h"
#include "search/strategy.h"

namespace aoe::search {

/// Implements the contract of `Strategy`: the starts come first, no tiling comes twice, and the
/// search ends when the space is exhausted. Whatever `propose` leaves of a batch is filled at
/// random, so this class alone is random search.
class Search : public Strategy {
 public:
  Search(Space space, const StrategyOptions& options);
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  std::vector<Tiling> ask(std::size_t count) final;
  void tell(const Tiling& tiling, const Outcome& outcome) final;

 protected:
  [[nodiscard]] const Space& space() const { return space_; }
  [[nodiscard]] const History& history() const { return history_; }
  Random& random() { return random_; }

 private:
  /// Up to `count` valid, canonical tilings. Those that were tried before are dropped.
  virtual std::vector<Tiling> propose(std::size_t /*count*/) { return {}; }

  std::optional<Tiling> any_untried();
  std::optional<Tiling> draw_untried(std::size_t attempts);
  std::optional<Tiling> next_by_enumeration();
  std::optional<Tiling> next_by_neighbours();

  Space space_;
  History history_;
  Random random_;
  std::vector<Tiling> starts_;
  std::size_t next_start_ = 0;
  std::size_t next_combination_ = 0;
  std::size_t next_centre_ = 0;
  bool draws_exhausted_ = false;
};

}  // namespace aoe::search
