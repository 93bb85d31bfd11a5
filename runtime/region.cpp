// Work stealing: each thread starts on its own contiguous share of a stage's tasks, and then takes
// from the other shares. The barrier between stages counts finished tasks and not arrived threads,
// so it works even if the pool provides fewer threads, or starts them late.
#include "runtime/region.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>

#include "runtime/memory.h"

namespace aoe::runtime {
namespace {

/// Two cache lines, as the adjacent-line prefetcher fetches them in pairs.
constexpr std::int64_t kFalseSharingBytes = 128;

/// The first unclaimed task of one thread's share. The stage is in the high bits, so a cursor only
/// ever grows, and needs no reset between stages.
struct alignas(kFalseSharingBytes) Cursor {
  std::atomic<std::int64_t> position{0};
};
constexpr std::int64_t kStageStep = std::int64_t{1} << 40U;

void wait_until(const std::atomic<std::int64_t>& counter, std::int64_t value) {
  constexpr int kSpins = 2000;
  for (int spins = 0; counter.load(std::memory_order_acquire) < value;) {
    if (spins == kSpins) {
      std::this_thread::yield();  // The thread that we wait for may need this core.
      continue;
    }
    ++spins;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
}

struct Region {
  alignas(kFalseSharingBytes) std::atomic<std::int64_t> finished{0};
  alignas(kFalseSharingBytes) std::span<const StageCall> stages;
  Cursor* cursors;
  char* locals;
  std::int64_t local_stride;
  int threads;

  /// Runs what is left of one share, and returns how many tasks that was.
  std::int64_t run_share(std::int64_t index, int share, char* local) const {
    const StageCall& stage = stages[index];
    const auto boundary = [&](int at) { return (stage.tasks * at + threads - 1) / threads; };
    const std::int64_t begin = boundary(share);
    const std::int64_t size = boundary(share + 1) - begin;
    const std::int64_t base = index * kStageStep;
    std::atomic<std::int64_t>& position = cursors[share].position;
    std::int64_t ran = 0;
    for (std::int64_t seen = position.load(std::memory_order_relaxed);;) {
      const std::int64_t next = std::max(seen, base) - base;
      if (next >= size) return ran;
      // Large claims keep neighbouring tasks on one core; the last ones are small, for balance.
      const std::int64_t count = std::max<std::int64_t>(1, (size - next) / 4);
      if (!position.compare_exchange_weak(seen, base + next + count, std::memory_order_relaxed)) {
        continue;
      }
      for (std::int64_t i = 0; i < count; ++i)
        stage.entry(stage.call, stage.number, begin + next + i, local);
      ran += count;
      seen = position.load(std::memory_order_relaxed);
    }
  }

  void work(int slot) {
    char* local = locals + slot * local_stride;
    std::int64_t due = 0;
    for (std::int64_t index = 0; index < std::ssize(stages); ++index) {
      if (stages[index].waits) wait_until(finished, due);
      std::int64_t ran = 0;
      for (int i = 0; i < threads; ++i) ran += run_share(index, (slot + i) % threads, local);
      if (ran > 0 && index + 1 < std::ssize(stages))
        finished.fetch_add(ran, std::memory_order_release);
      due += stages[index].tasks;
    }
  }
};

}  // namespace

std::int64_t region_bytes(std::int64_t local_bytes, int threads) {
  return threads * round_up(local_bytes, kPageBytes) +
         round_up(threads * kFalseSharingBytes, kPageBytes);
}

void run_region(std::span<const StageCall> stages, std::int64_t local_bytes, char* scratch,
                Threading threading) {
  if (threading.threads == 1 || std::ranges::all_of(stages, [](const StageCall& stage) {
        return stage.tasks <= 1 && stage.waits;
      })) {
    for (const StageCall& stage : stages) {
      for (std::int64_t task = 0; task < stage.tasks; ++task)
        stage.entry(stage.call, stage.number, task, scratch);
    }
    return;
  }
  // Always ask for all threads, even for few tasks: libgomp destroys the threads that a smaller
  // team leaves out.
  const std::int64_t stride = round_up(local_bytes, kPageBytes);
  auto* cursors = reinterpret_cast<Cursor*>(scratch + threading.threads * stride);
  std::uninitialized_value_construct_n(cursors, threading.threads);
  Region region{.stages = stages,
                .cursors = cursors,
                .locals = scratch,
                .local_stride = stride,
                .threads = threading.threads};
  run_team(
      threading, [](void* shared, int slot) { static_cast<Region*>(shared)->work(slot); }, &region);
}

}  // namespace aoe::runtime
