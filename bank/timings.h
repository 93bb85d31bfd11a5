// The outcomes of all of a key's trials. They are kept for users' problems, whose trials are
// costly.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/key.h"

namespace aoe::bank {

inline constexpr std::string_view kTimingsKind = "timings";

struct Timing {
  std::string tiling;  ///< Opaque knob values. Validate them against the space before use.
  double us = 0;
  std::string failure;  ///< Its kind, if it has no time.
};

/// A search that ran to its end, or to its budget's.
struct EndedSearch {
  std::string space;  ///< A digest.
  int shard = 0;
  int shards = 1;
};

/// One entry. A run adds several as it goes, each with the trials since the one before.
struct Timings {
  std::vector<Timing> trials;
  std::optional<EndedSearch> ended;
};

// `folder` is a chip's custom bank. Both throw as `Bank` does.

/// The key's current entries, oldest first. One that cannot be parsed counts as absent.
std::vector<Timings> read_timings(const std::filesystem::path& folder, const support::Key& key);
void store_timings(const std::filesystem::path& folder, const support::Key& key,
                   const Timings& timings, bool replace_earlier);

}  // namespace aoe::bank
