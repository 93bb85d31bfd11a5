// `aoe dump` and `aoe exec`: running an unedited script with the hook, or with the bank.
#pragma once

#include <string>
#include <vector>

namespace aoe::cli {

struct LaunchFlags {
  std::string program;  ///< The path by which `aoe` was called.
  std::vector<std::string> command;
  bool compile = false;

  std::string dump_path;
  int skip = 1;
  int steps = 1;
};

// Both return the exit status.

int run_dump(const LaunchFlags& flags);
int run_exec(const LaunchFlags& flags);

}  // namespace aoe::cli
