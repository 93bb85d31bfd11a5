// `aoe replay`: runs a strategy over a recorded space.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace aoe::cli {

struct ReplayOptions {
  std::string file;
  std::string mode = "GA";
  std::string learning = "all";
  std::size_t max_trials = 100;
  std::uint64_t seed = 0;
  bool as_json = false;
};

/// Returns the exit status.
int run_replay(const ReplayOptions& options);

}  // namespace aoe::cli
