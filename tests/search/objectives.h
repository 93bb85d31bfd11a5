// Synthetic spaces with their timing functions, and a loop that runs a strategy on one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "search/strategy.h"

struct Objective {
  aoe::search::Space space;
  std::function<aoe::search::Outcome(const aoe::search::Tiling&)> measure;
};

/// Shaped like a kernel's space: 12 knobs, 4e8 combinations, an algorithm that switches two of
/// them off, a constraint, features, and a corner that crashes. Each `shape` has its own optimum.
Objective kernel_like_objective(std::uint64_t shape);

/// `knobs` knobs with the values 1 to `values`, and a time that grows away from the middle.
Objective bowl_objective(std::size_t knobs, std::int64_t values);

/// Asks and tells in batches, until `trials` or the end of the space. Returns what was asked.
std::vector<aoe::search::Tiling> run(aoe::search::Strategy& strategy, const Objective& objective,
                                     std::size_t trials, std::size_t batch = 4);

double best_seconds(const Objective& objective, const std::vector<aoe::search::Tiling>& tilings);
