// Runs a user's command to its end. Unlike a `toolchain::Process`, which serves requests, it gets
// no input, keeps the usual signals, and may start any processes of its own.
#pragma once

#include <filesystem>
#include <string>

#include "compiler/toolchain/process.h"

namespace aoe::tuner {

struct CommandResult {
  /// Its `errors` are the start and the end of `output`. A program that cannot start exits with
  /// 127.
  toolchain::ProcessResult ending;
  std::string output;  ///< Standard output and error together. The middle of a long one is dropped.
  double seconds = 0;
};

/// The program is found in `folder` if its name has a slash, and otherwise on `search_path`. At the
/// deadline it is killed with all its descendants. Any number of threads may call this at once.
CommandResult run_command(const toolchain::Command& command, const std::filesystem::path& folder,
                          const std::string& search_path, const support::Deadline& deadline);

}  // namespace aoe::tuner
