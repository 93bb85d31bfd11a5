#include "runtime/threads.h"

#include <dlfcn.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>

#include <atomic>
#include <map>
#include <thread>
#include <vector>

namespace aoe::runtime {
namespace {

// A forked child inherits a pool's bookkeeping but not its threads, and would wait for them.
// The handler is installed at load time, as a framework may start the OpenMP pool before we do.
std::atomic<bool> forked{false};
// A server that opens its models and then forks has not started TBB, so its children still can.
std::atomic<bool> tbb_started{false};
std::atomic<bool> tbb_lost{false};
[[maybe_unused]] const int kForkHandler = ::pthread_atfork(nullptr, nullptr, [] {
  forked = true;
  tbb_lost = tbb_started.load();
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
};

void run_on_openmp(int threads, Team team) {
  const auto member = [](void* opaque) {
    const auto* shared = static_cast<const Team*>(opaque);
    shared->body(shared->context, openmp().thread_number());
  };
  openmp().parallel(member, &team, static_cast<unsigned>(threads), 0);
}

void run_on_tbb(int threads, Team team) {
  if (!tbb_started.load(std::memory_order_relaxed)) tbb_started = true;
  // Beyond the cores there is nothing to gain, and TBB prints a warning.
  static const int most = tbb::this_task_arena::max_concurrency();
  const int size = std::min(threads, most);
  thread_local std::map<int, tbb::task_arena> arenas;
  arenas.try_emplace(size, size).first->second.execute([&] {
    tbb::parallel_for(
        0, size, [&](int slot) { team.body(team.context, slot); }, tbb::static_partitioner());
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
void run_on_new_threads(int threads, Team team) {
  std::vector<std::jthread> others;
  for (int slot = 1; slot < threads; ++slot) others.emplace_back(team.body, team.context, slot);
  team.body(team.context, 0);
}

}  // namespace

void run_team(Threading threading, void (*body)(void*, int), void* context) {
  const std::atomic<bool>& lost = threading.pool == Pool::Tbb ? tbb_lost : forked;
  if (threading.threads <= 1 || lost.load(std::memory_order_relaxed)) {
    body(context, 0);
  } else if (kThreadSanitizer) {
    run_on_new_threads(threading.threads, {body, context});
  } else if (threading.pool == Pool::OpenMp && openmp()) {
    run_on_openmp(threading.threads, {body, context});
  } else {
    run_on_tbb(threading.threads, {body, context});
  }
}

}  // namespace aoe::runtime
