// Runs a strategy over a recorded space, where trials cost nothing and have no noise.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "search/strategy.h"
#include "tuner/replay/recorded_space.h"

namespace aoe::tuner {

struct Replay {
  std::vector<double> times_ms;   ///< Of each trial in turn. It is infinite for a failure.
  std::optional<double> best_ms;  ///< Empty if every trial failed.
  std::string best;               ///< That trial's tiling.
  double optimum_ms = 0;          ///< Of the whole space.
};

Replay replay(const RecordedSpace& recorded, std::string_view strategy,
              const search::StrategyOptions& options, std::size_t max_trials);

}  // namespace aoe::tuner
