// A deadline that can also be cancelled.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <limits>

namespace aoe::toolchain {

/// Seconds on a steady clock that all processes of the machine share.
inline double now_s() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// A default-constructed deadline never passes.
struct Deadline {
  double at_s = std::numeric_limits<double>::infinity();
  /// Once set, as by a signal handler, the deadline has passed.
  const std::atomic<bool>* cancelled = nullptr;

  [[nodiscard]] double left_s() const {
    return cancelled != nullptr && *cancelled ? 0 : std::max(0.0, at_s - now_s());
  }
  [[nodiscard]] bool passed() const { return left_s() <= 0; }
  /// This deadline or `seconds` from now, whichever comes first.
  [[nodiscard]] Deadline within(double seconds) const {
    return {std::min(at_s, now_s() + seconds), cancelled};
  }
};

}  // namespace aoe::toolchain
