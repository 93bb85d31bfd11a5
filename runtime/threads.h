// The thread pools that run kernels.
#pragma once

#include <cstdint>

namespace aoe::runtime {

enum class Pool : std::uint8_t {
  Tbb,
  /// The OpenMP runtime that the process already has, so that a framework's kernels and ours share
  /// one set of threads. Otherwise the system's libgomp or libomp; failing those, TBB.
  OpenMp,
};

struct Threading {
  Pool pool = Pool::Tbb;
  int threads = 1;
};

/// Calls `body(context, slot)` with distinct slots below `threading.threads`, and waits for the
/// calls. There is at least one call, but there may be fewer than asked for, and they may run one
/// after another: the pool may be busy, nested, or unusable after a fork.
void run_team(Threading threading, void (*body)(void* context, int slot), void* context);

}  // namespace aoe::runtime
