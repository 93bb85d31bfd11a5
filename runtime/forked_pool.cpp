#include "runtime/forked_pool.h"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "target/affinity.h"

namespace aoe::runtime {
namespace {

class ForkedPool {
 public:
  using Body = void (*)(void*, int);

  [[nodiscard]] bool is_ours() const { return process_ == ::getpid(); }

  void run(int threads, Body body, void* context) {
    const std::unique_lock turn(caller_, std::try_to_lock);
    if (turn) offer(threads, body, context);
    body(context, 0);
    if (!turn) return;
    {
      const std::scoped_lock lock(mutex_);
      open_slots_ = 0;  // A worker that wakes only now has nothing left to do.
    }
    while (running_ > 0) std::this_thread::yield();
  }

 private:
  void offer(int threads, Body body, void* context) {
    try {
      for (; workers_ + 1 < threads; ++workers_) {
        std::thread(&ForkedPool::work, this, target::job_cores()).detach();
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
    const std::scoped_lock lock(mutex_);
    body_ = body;
    context_ = context;
    open_slots_ = threads - 1;
    for (int slot = 1; slot < threads; ++slot) offered_.notify_one();
  }

  [[noreturn]] void work(const target::CoreSet& cores) {
    cores.apply();
    for (;;) {
      std::unique_lock lock(mutex_);
      offered_.wait(lock, [&] { return open_slots_ > 0; });
      const int slot = open_slots_--;
      ++running_;
      lock.unlock();
      body_(context_, slot);
      --running_;
    }
  }

  pid_t process_ = ::getpid();
  std::mutex caller_;
  int workers_ = 0;
  std::mutex mutex_;
  std::condition_variable offered_;
  Body body_ = nullptr;
  void* context_ = nullptr;
  int open_slots_ = 0;
  std::atomic<int> running_{0};
};

/// A pool is never destroyed, as its threads never end. A further fork starts a new one.
ForkedPool& pool_of_this_process() {
  static std::atomic<ForkedPool*> current{nullptr};
  ForkedPool* pool = current;
  if (pool != nullptr && pool->is_ours()) return *pool;
  auto fresh = std::make_unique<ForkedPool>();
  return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
}

}  // namespace

void run_on_forked_pool(int threads, void (*body)(void*, int), void* context) {
  pool_of_this_process().run(threads, body, context);
}

}  // namespace aoe::runtime
