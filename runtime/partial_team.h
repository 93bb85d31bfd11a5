// Runs work that is too small for all of a pool's threads.
#pragma once

#include "runtime/threads.h"

namespace aoe::runtime {

/// `run_team` with only the slots below `slots`. The pool keeps its size, because resizing it
/// between calls costs more than idle threads do: libgomp destroys those that a team leaves out.
void run_partial_team(Threading threading, int slots, void (*body)(void* context, int slot),
                      void* context);

}  // namespace aoe::runtime
