// Work stealing: each thread starts on its own contiguous share of the tasks, and then takes from a
// few other shares. The barrier between stages counts finished tasks and not arrived threads, and
// the first thread to arrive takes whatever is left in any share. So a region finishes even if the
// pool provides fewer threads, starts them late, or runs them one after another.
#include "runtime/region.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>

#include "runtime/memory.h"
#include "runtime/partial_team.h"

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

/// Up to this many threads all take from each other, and all watch the counter that they add to.
/// With more, either would cost cache misses in proportion to the square of their number.
constexpr int kFewThreads = 8;

/// The stages from one barrier to the next.
struct Phase {
  Phase(std::span<const StageCall> stages, std::int64_t start, int threads)
      : first(start), end(start) {
    do {
      tasks += stages[end++].tasks;
    } while (end < std::ssize(stages) && !stages[end].waits);
    shares = static_cast<int>(std::min<std::int64_t>(tasks, threads));
  }

  std::int64_t first;
  std::int64_t end;
  std::int64_t tasks = 0;
  int shares = 0;  ///< Of many threads, those in later slots skip this phase.
};

struct Region {
  alignas(kFalseSharingBytes) std::atomic<std::int64_t> finished{0};
  std::atomic<bool> has_sweeper{false};
  /// With many threads: `finished` as it was at the last barrier.
  alignas(kFalseSharingBytes) std::atomic<std::int64_t> released{0};
  alignas(kFalseSharingBytes) std::span<const StageCall> stages;
  Cursor* cursors;
  char* locals;
  std::int64_t local_stride;
  int threads;

  /// Runs what is left of one share of a stage, and returns how many tasks that was.
  std::int64_t run_stage_share(std::int64_t index, int share, int shares, char* local) const {
    const StageCall& stage = stages[index];
    const auto boundary = [&](int at) { return (stage.tasks * at + shares - 1) / shares; };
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

  /// The same for a phase. Its stages have one cursor, so they must be claimed in order.
  std::int64_t run_share(const Phase& phase, int share, char* local) const {
    std::int64_t ran = 0;
    for (std::int64_t index = phase.first; index < phase.end; ++index) {
      ran += run_stage_share(index, share % phase.shares, phase.shares, local);
    }
    return ran;
  }

  /// Tries the next few shares, and then those at doubling distances. Where it finds work, a run of
  /// shares may be slow or have no thread, so it goes on to the next.
  std::int64_t steal(const Phase& phase, int slot, char* local) const {
    std::int64_t ran = 0;
    for (int distance = 1; distance < phase.shares;) {
      const std::int64_t taken = run_share(phase, slot + distance, local);
      ran += taken;
      distance += taken > 0 || distance < kFewThreads ? 1 : distance;
    }
    return ran;
  }

  /// `due` counts the tasks up to the phase's end.
  void report(const Phase& phase, std::int64_t ran, std::int64_t due) {
    if (ran == 0 || phase.end == std::ssize(stages)) return;
    if (finished.fetch_add(ran, std::memory_order_acq_rel) + ran == due && threads > kFewThreads) {
      released.store(due, std::memory_order_release);
    }
  }

  void work(int slot) {
    char* local = locals + slot * local_stride;
    const std::atomic<std::int64_t>& progress = threads > kFewThreads ? released : finished;
    const bool sweeps =
        threads <= kFewThreads || !has_sweeper.exchange(true, std::memory_order_relaxed);
    std::int64_t due = 0;
    for (std::int64_t next = 0; next < std::ssize(stages);) {
      const Phase phase(stages, next, threads);
      next = phase.end;
      due += phase.tasks;
      if (phase.tasks == 0 || (slot >= phase.shares && !sweeps)) continue;
      wait_until(progress, due - phase.tasks);
      const std::int64_t own = run_share(phase, slot, local);
      report(phase, own + steal(phase, slot, local), due);
      if (!sweeps || phase.shares <= kFewThreads) continue;
      for (int share = 0; share < phase.shares && progress.load(std::memory_order_relaxed) < due;
           ++share) {
        report(phase, run_share(phase, share, local), due);
      }
    }
  }
};

/// The most threads that any phase can use.
int useful_threads(std::span<const StageCall> stages, int threads) {
  int most = 1;
  for (std::int64_t next = 0; next < std::ssize(stages) && most < threads;) {
    const Phase phase(stages, next, threads);
    most = std::max(most, phase.shares);
    next = phase.end;
  }
  return most;
}

}  // namespace

std::int64_t region_bytes(std::int64_t local_bytes, int threads) {
  return threads * round_up(local_bytes, kPageBytes) +
         round_up(threads * kFalseSharingBytes, kPageBytes);
}

void run_region(std::span<const StageCall> stages, std::int64_t local_bytes, char* scratch,
                Threading threading) {
  const int threads = useful_threads(stages, threading.threads);
  if (threads == 1) {
    for (const StageCall& stage : stages) {
      for (std::int64_t task = 0; task < stage.tasks; ++task)
        stage.entry(stage.call, stage.number, task, scratch);
    }
    return;
  }
  const std::int64_t stride = round_up(local_bytes, kPageBytes);
  auto* cursors = reinterpret_cast<Cursor*>(scratch + threading.threads * stride);
  std::uninitialized_value_construct_n(cursors, threads);
  Region region{.stages = stages,
                .cursors = cursors,
                .locals = scratch,
                .local_stride = stride,
                .threads = threads};
  run_partial_team(
      threading, threads, [](void* shared, int slot) { static_cast<Region*>(shared)->work(slot); },
      &region);
}

}  // namespace aoe::runtime
