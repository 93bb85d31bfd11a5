// The tiling that the bank has for a user's problem, and the forms in which a build takes it.
#pragma once

#include <optional>
#include <string>

#include "bank/snapshot.h"
#include "frontend/t1/problem_file.h"

namespace aoe::tuner {

struct BestTiling {
  search::Tiling tiling;
  /// "exact"; "nearest" from other sizes or an earlier version of the sources; or "default".
  std::string source;
};

/// A bank is someone else's data. So a record is used only if the problem lists each of its values,
/// and the result always meets the problem's conditions.
BestTiling find_best_tiling(const t1::ProblemFile& file, std::optional<int> threads,
                            const bank::Snapshot& snapshot);

/// A line "NAME=value" for each knob.
std::string to_lines(const t1::ProblemFile& file, const BestTiling& best);
std::string to_json(const t1::ProblemFile& file, const BestTiling& best);
/// A `#define` for each knob.
std::string to_header(const t1::ProblemFile& file, const BestTiling& best);

}  // namespace aoe::tuner
