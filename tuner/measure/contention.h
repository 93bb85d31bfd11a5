// Measures how much other programs use a worker's cores, and limits their effect on timings.
#pragma once

#include <unistd.h>

#include <map>
#include <optional>
#include <string>

#include "runtime/threads.h"
#include "support/deadline.h"
#include "target/affinity.h"

namespace aoe::tuner {

/// For each thread's id, how long it has been ready to run while another had its core.
using ThreadWaits = std::map<std::string, double>;

/// The seconds that the two most delayed threads waited in between. One delayed thread holds up all
/// the others, so a mean would hide it, and a sum would take the noise of many cores for a load.
double longest_waits_s(const ThreadWaits& before, const ThreadWaits& after);

/// Measures contention from its construction on.
class ContentionMeter {
 public:
  explicit ContentionMeter(int process = ::getpid());
  /// `longest_waits_s` as a share of the time that has passed. It is 0 if Linux does not count
  /// waiting.
  [[nodiscard]] double contention() const;

 private:
  int process_;
  ThreadWaits waits_;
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
/// with fewer threads than physical cores is not pinned, or several runs would all take the same
/// cores.
class ThreadPinning {
 public:
  explicit ThreadPinning(runtime::Threading threading);
  ThreadPinning(const ThreadPinning&) = delete;
  ThreadPinning& operator=(const ThreadPinning&) = delete;
  /// Unpins the calling thread, which has other work between timings.
  ~ThreadPinning();

 private:
  std::optional<target::CoreSet> allowed_;
};

}  // namespace aoe::tuner
