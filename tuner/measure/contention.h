// Measures how much other programs use a worker's cores, and limits their effect on timings.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <optional>

#include "runtime/threads.h"
#include "support/deadline.h"

namespace aoe::tuner {

/// Measures contention from its construction on.
class ContentionMeter {
 public:
  explicit ContentionMeter(int process = ::getpid());
  /// The time that the process's threads were ready to run while another had their core, as a
  /// share of the time that has passed. It is 0 if Linux does not count that.
  [[nodiscard]] double contention() const;

 private:
  int process_;
  double waited_s_;
  double start_s_ = support::now_s();
};

/// Of the cores in this process's affinity mask.
struct CoreLoad {
  int cores = 0;
  double busy = 0;
};
/// Takes 0.1 s. Unlike the load average, it describes the present, and only our own cores.
CoreLoad sample_core_load();

/// Pins each thread of the pool to its own core. On a busy machine the scheduler would put two on
/// one core, and one would spin for milliseconds in each call while it waits for the other. A pool
/// with fewer threads than cores is not pinned, or several runs would all take the same cores.
class ThreadPinning {
 public:
  explicit ThreadPinning(runtime::Threading threading);
  ThreadPinning(const ThreadPinning&) = delete;
  ThreadPinning& operator=(const ThreadPinning&) = delete;
  /// Unpins the calling thread, which has other work between timings.
  ~ThreadPinning();

 private:
  std::optional<cpu_set_t> allowed_;
};

}  // namespace aoe::tuner
