// The request for an interleaved comparison, and the result of any measurement.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "search/outcome.h"

namespace aoe::tuner {

/// How long a comparison lasts. It goes on until it has both its rounds and its seconds.
struct Rounds {
  int count = 0;
  double seconds = 0;
  double call_s = 0;  ///< The expected time of one call.
};

struct Measurement {
  double seconds = 0;
  /// Of a comparison: each candidate's time in each round.
  std::vector<std::vector<double>> rounds;
  /// Of a comparison: the share of its time that our threads spent waiting for a core.
  double contention = 0;

  std::optional<search::Failure> failure;
  std::string error;
  /// Of a comparison that failed: the position of the candidate at fault, if that is known.
  std::optional<std::size_t> culprit;
  bool cancelled = false;  ///< The caller's deadline passed, so the candidate is not at fault.

  [[nodiscard]] bool ok() const { return !failure && !cancelled; }
};

}  // namespace aoe::tuner
