// The thread pool of a process that was forked after TBB had started, and so cannot use TBB.
#pragma once

namespace aoe::runtime {

/// As `run_team`. While another thread is using the pool, the caller works alone.
void run_on_forked_pool(int threads, void (*body)(void* context, int slot), void* context);

}  // namespace aoe::runtime
