// Ctrl-C and similar signals. They set a flag, so that a command can clean up before it ends.
#pragma once

#include <atomic>
#include <stdexcept>

namespace aoe::support {

inline constexpr int kInterruptedStatus = 130;

struct Interruption {
  std::atomic<bool> stop{false};     ///< First signal: end the work, but store what it found.
  std::atomic<bool> abandon{false};  ///< Second signal: end at once.
};

struct Interrupted : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// From now on, SIGINT, SIGTERM and SIGHUP only set `interruption()`.
void catch_signals();
const Interruption& interruption();
void throw_if_interrupted();

}  // namespace aoe::support
