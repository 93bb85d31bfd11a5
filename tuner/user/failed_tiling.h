// Saves a failed candidate of a user's problem for `aoe reproduce`, beside those of subgraphs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "frontend/t1/configuration_space.h"

namespace aoe::tuner {

/// It holds no command. To reproduce it, the problem file is read again.
struct FailedTiling {
  std::filesystem::path problem;
  t1::Sizes sizes;
  std::string description;
  std::string digest;  ///< The problem's, at the time.
  std::string tiling;
  std::optional<int> threads;
  std::string failure;  ///< "crash: Run exited with status 1".
};

/// Like `save_failed_files`. `source` and `output` are for people to read.
std::filesystem::path save_failed_tiling(const std::filesystem::path& root,
                                         const FailedTiling& failed, const std::string& source,
                                         const std::string& output);
/// Nothing if the folder is not of this kind. Throws `std::invalid_argument` if it is damaged.
std::optional<FailedTiling> read_failed_tiling(const std::filesystem::path& folder);

}  // namespace aoe::tuner
