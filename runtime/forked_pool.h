// The thread pool of a process that was forked after TBB had started, and so cannot use TBB.
#pragma once

namespace aoe::runtime {

/// Behaves like `run_team`. If another thread is using the pool, the caller does all the work
/// itself.
void run_on_forked_pool(int threads, void (*body)(void* context, int slot), void* context);

}  // namespace aoe::runtime
