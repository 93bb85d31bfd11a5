// Ends the process in the middle of a long computation, on a signal or at a deadline.
#pragma once

#include <condition_variable>
#include <functional>
#include <limits>
#include <mutex>
#include <thread>

namespace aoe::support {

/// Reading, folding, optimising, planning and packing take as long as a model is large, and do not
/// poll for signals. While a watchdog exists, its thread polls, and exits without unwinding. So the
/// watched work must have no child process and no scratch folder, and must not write to a bank.
class Watchdog {
 public:
  /// After a signal, or at `deadline_s` on the clock of `now_s`, `on_stop` runs on the
  /// watchdog's thread. It returns the exit status, or throws. By default it reports the signal.
  explicit Watchdog(std::function<int()> on_stop = {},
                    double deadline_s = std::numeric_limits<double>::infinity());
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

 private:
  void watch();

  std::function<int()> on_stop_;
  double deadline_s_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool finished_ = false;
  std::thread thread_;
};

}  // namespace aoe::support
