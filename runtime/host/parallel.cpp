#include "runtime/host/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "runtime/partial_team.h"

namespace aoe::host {

void share_range(runtime::Threading threading, std::int64_t count, std::int64_t cost,
                 RangeBody body, const void* context) {
  // Less than this takes no longer than waking a thread.
  constexpr double kLeastWork = 1 << 15;
  if (count <= 0) return;
  const double worth = static_cast<double>(count) * static_cast<double>(cost) / kLeastWork;
  const auto parts =
      std::min(count, static_cast<std::int64_t>(std::min(worth, 4.0 * threading.threads)));
  if (threading.threads <= 1 || parts <= 1) return body(context, 0, count);

  std::atomic<std::int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  auto take_parts = [&] {
    try {
      for (std::int64_t part = next++; part < parts; part = next++) {
        body(context, count * part / parts, count * (part + 1) / parts);
      }
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  runtime::run_partial_team(
      threading, static_cast<int>(parts),
      [](void* work, int) { (*static_cast<decltype(take_parts)*>(work))(); }, &take_parts);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace aoe::host
