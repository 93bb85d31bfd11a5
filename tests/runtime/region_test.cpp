#include "runtime/region.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "runtime/memory.h"
#include "tests/catch.h"

namespace aoe::runtime {
namespace {

/// Stages whose tasks record who ran them, and whether they started before a barrier had opened.
class RecordedRegion {
 public:
  void add(std::int64_t tasks, bool waits) {
    const std::int64_t before = std::ssize(runners);
    stages_.push_back({run_task, &call_, std::ssize(stages_), tasks, waits});
    first_tasks_.push_back(before);
    due_.push_back(waits || due_.empty() ? before : due_.back());
    runners.resize(before + tasks);
  }

  /// Whether each task ran once, and none too early.
  bool run(Threading threading) {
    const Memory scratch(region_bytes(1, threading.threads));
    run_region(stages_, 1, scratch.data(), threading);
    return !early_ && ran_ == std::ssize(runners) && std::ranges::count(runners, nullptr) == 0;
  }

  std::vector<char*> runners;  ///< For each task, its thread's scratch.

 private:
  static void run_task(const KernelCall* call, std::int64_t stage, std::int64_t task, char* local) {
    auto& self = *reinterpret_cast<RecordedRegion*>(call->shared);
    if (self.ran_ < self.due_[stage]) self.early_ = true;
    self.runners[self.first_tasks_[stage] + task] = local;
    if (task % 61 == 0) std::this_thread::yield();
    ++self.ran_;
  }

  KernelCall call_{.shared = reinterpret_cast<char*>(this)};
  std::vector<StageCall> stages_;
  std::vector<std::int64_t> first_tasks_;
  std::vector<std::int64_t> due_;
  std::atomic<std::int64_t> ran_{0};
  std::atomic<bool> early_{false};
};

TEST_CASE("every task runs once and after its barrier, on few threads and on many") {
  // TBB gives no more threads than there are cores, so most shares then have no thread.
  const Pool pool = GENERATE(Pool::Tbb, Pool::OpenMp);
  const int threads = GENERATE(2, 8, 9, 64, 192);
  std::mt19937 random(threads);
  for (int round = 0; round < 4; ++round) {
    RecordedRegion region;
    for (int stage = 0; stage < 12; ++stage) {
      const std::int64_t tasks = std::vector{0, 1, 3, 20, 191, 700}[random() % 6];
      region.add(tasks, random() % 3 > 0);
    }
    CHECK(region.run({pool, threads}));
  }
}

TEST_CASE("small stages are left to a few of many threads") {
  RecordedRegion region;
  for (int stage = 0; stage < 100; ++stage) region.add(2, true);
  region.add(64, true);
  REQUIRE(region.run({Pool::OpenMp, 64}));
  // The two slots that they are meant for, and the thread that arrived first.
  CHECK(std::set(region.runners.begin(), region.runners.end() - 64).size() <= 3);
}

}  // namespace
}  // namespace aoe::runtime
