#include "tuner/replay/replay.h"

#include <algorithm>
#include <limits>

namespace aoe::tuner {

Replay replay(const RecordedSpace& recorded, std::string_view strategy,
              const search::StrategyOptions& options, std::size_t max_trials) {
  // Tuning compiles a batch in parallel, so a strategy must propose several before it learns.
  constexpr std::size_t kBatch = 4;
  constexpr double kFailed = std::numeric_limits<double>::infinity();
  const search::Space space{
      .knobs = recorded.knobs,
      .starts = {recorded.first_row},
      .valid = [&](const search::Tiling& tiling) { return recorded.times_ms.contains(tiling); }};
  const auto searcher = search::make_strategy(strategy, space, options);

  Replay result{.optimum_ms = kFailed};
  for (const auto& [tiling, ms] : recorded.times_ms) {
    result.optimum_ms = std::min(result.optimum_ms, ms.value_or(kFailed));
  }
  while (result.times_ms.size() < max_trials) {
    const auto batch = searcher->ask(std::min(kBatch, max_trials - result.times_ms.size()));
    if (batch.empty()) break;
    for (const search::Tiling& tiling : batch) {
      const double ms = recorded.times_ms.at(tiling).value_or(kFailed);
      searcher->tell(tiling, ms == kFailed ? search::Outcome::failed(search::Failure::Crash)
                                           : search::Outcome::timed(ms / 1000));
      result.times_ms.push_back(ms);
      if (ms >= result.best_ms.value_or(kFailed)) continue;
      result.best_ms = ms;
      result.best = search::format_tiling(space, tiling);
    }
  }
  return result;
}

}  // namespace aoe::tuner
