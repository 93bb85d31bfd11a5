// The clock, and a deadline that can also be cancelled.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>

namespace aoe::support {

/// Seconds on a steady clock that all processes of the machine share.
inline double now_s() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// `now_s`, or a test's simulated clock.
using Clock = double (*)();

/// A default-constructed deadline never passes.
struct Deadline {
  double at_s = std::numeric_limits<double>::infinity();
  /// Once set, as by a signal handler, the deadline has passed.
  const std::atomic<bool>* cancelled = nullptr;
  Clock clock = now_s;

  [[nodiscard]] double left_s() const {
    return cancelled != nullptr && *cancelled ? 0 : std::max(0.0, at_s - clock());
  }
  [[nodiscard]] bool passed() const { return left_s() <= 0; }
  /// This deadline or `seconds` from now, whichever comes first.
  [[nodiscard]] Deadline within(double seconds) const {
    return {std::min(at_s, clock() + seconds), cancelled, clock};
  }
};

}  // namespace aoe::support
