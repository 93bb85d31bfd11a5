// Reads a recorded space: T4 results, or a CSV file with a column for each knob, and `time_ms`.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "search/space.h"

namespace aoe::tuner {

struct RecordedSpace {
  std::vector<search::Knob> knobs;
  search::Tiling first_row;
  /// Nothing where the row says `failed`. At least one row has a time.
  std::map<search::Tiling, std::optional<double>> times_ms;
};

/// A column of whole numbers is an ordered knob; any other is a choice among labels.
RecordedSpace read_recorded_space(const std::filesystem::path& file);

}  // namespace aoe::tuner
