#include "search/strategy.h"

#include <map>
#include <utility>

#include "search/strategy_table.h"

namespace aoe::search {

std::vector<std::string_view> strategy_names() {
#define AOE_STRATEGY_NAME(name, factory) name,
  return {AOE_STRATEGIES(AOE_STRATEGY_NAME)};
}

std::unique_ptr<Strategy> make_strategy(std::string_view name, Space space,
                                        const StrategyOptions& options) {
#define AOE_STRATEGY_ROW(name, factory) {name, factory},
  static const std::map<std::string_view, decltype(&make_random_search)> factories{
      AOE_STRATEGIES(AOE_STRATEGY_ROW)};
  return factories.at(name)(std::move(space), options);
}

}  // namespace aoe::search
