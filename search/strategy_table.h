// The table of strategies. To add one, define its factory in a new file of this folder, and add its
// row here. The contract test and `aoe replay` take every row.
#pragma once

#include "search/strategy.h"

// Each row is the name that users type and reports show, and the factory.
#define AOE_STRATEGIES(X)            \
  X("GA", make_genetic_search)       \
  X("RL", make_reinforcement_search) \
  X("random", make_random_search)

namespace aoe::search {

#define AOE_DECLARE_FACTORY(name, factory) \
  std::unique_ptr<Strategy> factory(Space space, const StrategyOptions& options);
AOE_STRATEGIES(AOE_DECLARE_FACTORY)
#undef AOE_DECLARE_FACTORY

}  // namespace aoe::search
