// What GA and RL share: the first trials, the cost model's screening, and local descent.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "search/cost_model.h"
#include "search/search.h"

namespace aoe::search {

/// A search whose proposals pass through the cost model.
class ModelGuidedSearch : public Search {
 public:
  using Search::Search;

 protected:
  /// Has the selector rate proposals, and returns up to `count` to measure.
  virtual std::vector<Tiling> next_batch(BatchSelector& selector, std::size_t count);

 private:
  /// Has the selector rate the strategy's own proposals, in a number that is proportional to
  /// `effort`. At least one trial has succeeded.
  virtual void explore(BatchSelector& selector, std::size_t effort) = 0;

  std::vector<Tiling> propose(std::size_t count) final;
  std::vector<Tiling> first_trials(std::size_t count);
  std::vector<Tiling> take_later_starts(BatchSelector& selector, std::size_t count);

  std::optional<CostModel> model_;
  std::optional<std::vector<Tiling>> later_starts_;
};

}  // namespace aoe::search
