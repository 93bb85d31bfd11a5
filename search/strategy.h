// The interface of a search strategy: the caller asks for tilings, and tells it their outcomes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "search/outcome.h"
#include "search/space.h"

namespace aoe::search {

/// Proposes tilings and learns from their trials. Deterministic for a given seed.
class Strategy {
 public:
  virtual ~Strategy() = default;
  /// Up to `count` valid tilings that were neither asked nor told before; none once the space is
  /// exhausted. The default comes first, then the extra starts, then the space's other starts.
  virtual std::vector<Tiling> ask(std::size_t count) = 0;
  /// Trials may be told in any order, or never, and need not have been asked. A tiling's newer
  /// outcome replaces its older one, and a tiling from outside the space is ignored.
  virtual void tell(const Tiling& tiling, const Outcome& outcome) = 0;
};

/// The names in strategy_table.h: "GA", "RL" and "random".
std::vector<std::string_view> strategy_names();

/// Which parts of RL are active. Values other than `All` are for ablation studies.
enum class Learning : std::uint8_t {
  All,
  Policy,  ///< The cost model rewards the policy, but does not select among its proposals.
  Model,   ///< The policy is not trained, and the cost model selects.
  None,
};

struct StrategyOptions {
  std::uint64_t seed = 0;
  /// Tried early, in this order: the best tilings of similar subgraphs, for example. Invalid ones
  /// are dropped.
  std::vector<Tiling> extra_starts;
  Learning learning = Learning::All;
};

/// `name` is one of `strategy_names`. This is cheap: a strategy does no work before its first `ask`
/// or `tell`.
std::unique_ptr<Strategy> make_strategy(std::string_view name, Space space,
                                        const StrategyOptions& options);

}  // namespace aoe::search
