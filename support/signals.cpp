#include "support/signals.h"

#include <atomic>
#include <csignal>

#include "support/deadline.h"

namespace aoe::support {
namespace {

Interruption signalled;

void on_signal(int /*signal*/) {
  // `timeout` and some schedulers send one signal twice, which is not a user's second Ctrl-C.
  static std::atomic<double> first_s{0};
  if (!signalled.stop.exchange(true)) first_s = now_s();
  if (now_s() > first_s + 0.1) signalled.abandon = true;
}

}  // namespace

void catch_signals() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, on_signal);
  if (std::signal(SIGHUP, on_signal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // Under nohup.
  // `aoe | head` must not kill a run before it has cleaned up. This is a handler, and not SIG_IGN,
  // because children would inherit that.
  std::signal(SIGPIPE, [](int) {});
}

const Interruption& interruption() { return signalled; }

void throw_if_interrupted() {
  if (signalled.stop)
    throw Interrupted(
        "interrupted. The bank keeps what was tuned, and no .om file is left half written.");
}

}  // namespace aoe::support
