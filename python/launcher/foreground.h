// Running a user's command as a shell would, on this terminal.
#pragma once

#include "compiler/toolchain/process.h"

namespace aoe::launcher {

/// Returns its exit status, or 128 plus the signal that ended it. Signals that are sent to us are
/// passed on. Throws `std::invalid_argument` if it cannot be started.
int run_in_foreground(const toolchain::Command& command);

}  // namespace aoe::launcher
