#include "support/watchdog.h"

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "support/deadline.h"
#include "support/signals.h"
#include "support/text.h"

namespace aoe::support {

Watchdog::Watchdog(std::function<int()> on_stop, double deadline_s)
    : on_stop_(std::move(on_stop)), deadline_s_(deadline_s), thread_([this] { watch(); }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    finished_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

// It holds the lock while it ends the process, so the main thread cannot leave the watched scope.
void Watchdog::watch() {
  constexpr std::chrono::milliseconds kPollInterval{20};
  const auto exit_after = [](const std::exception& error, int status) {
    std::fprintf(stderr, "%s: %s\n", program_invocation_short_name,
                 escape_line(error.what()).c_str());
    std::_Exit(status);
  };
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, kPollInterval, [&] { return finished_; })) {
    if (!interruption().stop && now_s() < deadline_s_) continue;
    try {
      if (on_stop_) std::_Exit(on_stop_());
      throw_if_interrupted();
    } catch (const Interrupted& error) {
      exit_after(error, kInterruptedStatus);
    } catch (const std::exception& error) {
      exit_after(error, EXIT_FAILURE);
    }
  }
}

}  // namespace aoe::support
