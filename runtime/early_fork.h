// A forked child runs kernels on one thread, as the OpenMP pool that it inherits has no threads.
#pragma once

namespace aoe::runtime {

/// Tells a child that its parent had not started OpenMP yet, so that it may use all its threads.
void note_early_fork();

}  // namespace aoe::runtime
