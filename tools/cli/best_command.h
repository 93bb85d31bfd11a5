// `aoe best`: prints the bank's tiling for a user's problem, or writes it as a header.
#pragma once

#include "tools/cli/tune_command.h"

namespace aoe::cli {

struct BestFlags {
  ProblemFlags problem;
  DeviceFlags device;
  TuneFlags::Flag threads, header;
  bool as_json = false;
};

/// Runs none of the problem's code. Returns the exit status.
int run_best(const BestFlags& flags);

}  // namespace aoe::cli
