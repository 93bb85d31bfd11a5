#include "graph/reference/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <system_error>
#include <vector>

#include "target/cores.h"

namespace aoe::graph::exact {
namespace {

/// A few milliseconds, which is far more than it takes to start a thread.
constexpr double kLeastTermsPerThread = 1 << 23;
/// The scratch of all the threads that one call starts.
constexpr double kMostHelperScratch = 128 << 20;

std::atomic<int>& idle_cores() {
  static std::atomic<int> count{target::default_threads() - 1};
  return count;
}

/// Holds up to `wanted` of the idle cores.
class BorrowedCores {
 public:
  explicit BorrowedCores(int wanted) {
    int idle = idle_cores();
    do {
      count_ = std::min(wanted, idle);
    } while (!idle_cores().compare_exchange_weak(idle, idle - count_));
  }
  BorrowedCores(const BorrowedCores&) = delete;
  BorrowedCores& operator=(const BorrowedCores&) = delete;
  ~BorrowedCores() { idle_cores() += count_; }

  [[nodiscard]] int count() const { return count_; }

 private:
  int count_ = 0;
};

}  // namespace

void for_each_part(std::int64_t parts, PartCost cost,
                   const std::function<void(std::int64_t)>& body) {
  std::atomic<std::int64_t> next{0};
  const auto take_parts = [&] {
    for (std::int64_t part = next++; part < parts; part = next++) body(part);
  };
  const auto count = static_cast<double>(parts);
  const double wanted =
      std::min({count - 1, count * cost.terms / kLeastTermsPerThread - 1,
                kMostHelperScratch / static_cast<double>(cost.scratch_bytes + 1), 4096.0});
  if (wanted < 1) return take_parts();

  const BorrowedCores cores(static_cast<int>(wanted));
  // A new thread inherits the caller's mask, which OpenMP may have narrowed to one core.
  const target::CoreSet mask = target::job_cores();
  const auto help = [&] {
    mask.apply();
    take_parts();
  };
  std::vector<std::future<void>> helpers;
  try {
    while (std::ssize(helpers) < cores.count()) {
      helpers.push_back(std::async(std::launch::async, help));
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  take_parts();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace aoe::graph::exact
