#include "runtime/threads.h"

#include <dlfcn.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/early_fork.h"
#include "runtime/forked_pool.h"
#include "runtime/partial_team.h"
#include "target/affinity.h"

namespace aoe::runtime {
namespace {

// A forked child inherits a pool's bookkeeping but not its threads, and would wait for them.
// The handler is installed at load time, as a framework may start the OpenMP pool before we do.
std::atomic<bool> forked{false};
// A server that opens its models and then forks has not started TBB, so its children still can.
std::atomic<bool> tbb_started{false};
std::atomic<bool> tbb_lost_in_fork{false};
[[maybe_unused]] const int kForkHandler = ::pthread_atfork(nullptr, nullptr, [] {
  forked = true;
  tbb_lost_in_fork = tbb_started.load();
});

/// The entry points that both libgomp and libomp export.
struct OpenMp {
  void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number)() = nullptr;

  explicit operator bool() const { return parallel != nullptr && thread_number != nullptr; }
};

OpenMp openmp_in(void* library) {
  return {
      reinterpret_cast<decltype(OpenMp::parallel)>(::dlsym(library, "GOMP_parallel")),
      reinterpret_cast<decltype(OpenMp::thread_number)>(::dlsym(library, "omp_get_thread_num"))};
}

OpenMp find_openmp() {
  if (const OpenMp global = openmp_in(RTLD_DEFAULT)) return global;
  for (const int mode : {RTLD_NOW | RTLD_NOLOAD, RTLD_NOW}) {
    for (const char* name : {"libgomp.so.1", "libomp.so.5", "libomp.so", "libiomp5.so"}) {
      if (void* library = ::dlopen(name, mode)) return openmp_in(library);
    }
  }
  return {};
}

const OpenMp& openmp() {
  static const OpenMp found = find_openmp();
  return found;
}

struct Team {
  void (*body)(void*, int);
  void* context;
  int slots;
};

void run_on_openmp(int threads, Team team) {
  const auto member = [](void* opaque) {
    const auto* shared = static_cast<const Team*>(opaque);
    const int slot = openmp().thread_number();
    if (slot < shared->slots) shared->body(shared->context, slot);
  };
  openmp().parallel(member, &team, static_cast<unsigned>(threads), 0);
}

/// TBB takes its size, and its workers' mask, from the main thread, which OpenMP may have bound to
/// one core. This gives it the job's cores.
class TbbOnJobCores final : public tbb::task_scheduler_observer {
 public:
  explicit TbbOnJobCores(tbb::task_arena& arena) : task_scheduler_observer(arena) {
    if (cores_.count() > tbb::info::default_concurrency()) observe();
  }
  ~TbbOnJobCores() override { observe(false); }

  void on_scheduler_entry(bool is_worker) override {
    thread_local bool moved = false;
    if (is_worker && !std::exchange(moved, true)) cores_.apply();
  }

 private:
  target::CoreSet cores_ = target::job_cores();
};

struct TbbArena {
  explicit TbbArena(int size) : arena(size) {}
  tbb::task_arena arena;
  TbbOnJobCores observer{arena};
};

int max_tbb_threads() {
  const int own = tbb::this_task_arena::max_concurrency();
  const int cores = target::job_cores().count();
  if (cores <= tbb::info::default_concurrency()) return own;
  // Never destroyed, as other threads may still run models while the process exits.
  [[maybe_unused]] static const auto* const limit = new tbb::global_control(
      tbb::global_control::max_allowed_parallelism, static_cast<std::size_t>(cores));
  return cores;
}

void run_on_tbb(int threads, Team team) {
  if (!tbb_started.load(std::memory_order_relaxed)) tbb_started = true;
  // More threads than cores gain nothing, and make TBB print a warning.
  static const int most = max_tbb_threads();
  const int size = std::min(threads, most);
  thread_local std::map<int, TbbArena> arenas;
  arenas.try_emplace(size, size).first->second.arena.execute([&] {
    tbb::parallel_for(
        0, std::min(size, team.slots), [&](int slot) { team.body(team.context, slot); },
        tbb::static_partitioner());
  });
}

#if defined(__SANITIZE_THREAD__)
constexpr bool kThreadSanitizer = true;
#elif defined(__has_feature)
constexpr bool kThreadSanitizer = __has_feature(thread_sanitizer);
#else
constexpr bool kThreadSanitizer = false;
#endif

/// ThreadSanitizer cannot see the pools' libraries fork and join, and would report every task.
void run_on_new_threads(Team team) {
  std::vector<std::jthread> others;
  for (int slot = 1; slot < team.slots; ++slot) others.emplace_back(team.body, team.context, slot);
  team.body(team.context, 0);
}

}  // namespace

void note_early_fork() { forked = false; }

void run_partial_team(Threading threading, int slots, void (*body)(void*, int), void* context) {
  const Team team{body, context, std::min(slots, threading.threads)};
  // The children of a training process are its data loaders, which PyTorch keeps to one thread.
  if (team.slots <= 1 ||
      (threading.pool == Pool::OpenMp && forked.load(std::memory_order_relaxed))) {
    body(context, 0);
  } else if (tbb_lost_in_fork.load(std::memory_order_relaxed)) {
    run_on_forked_pool(team.slots, body, context);
  } else if (kThreadSanitizer) {
    run_on_new_threads(team);
  } else if (threading.pool == Pool::OpenMp && openmp()) {
    run_on_openmp(threading.threads, team);
  } else {
    run_on_tbb(threading.threads, team);
  }
}

void run_team(Threading threading, void (*body)(void*, int), void* context) {
  run_partial_team(threading, threading.threads, body, context);
}

}  // namespace aoe::runtime
