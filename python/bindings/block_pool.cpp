#include "python/bindings/block_pool.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <iterator>
#include <map>
#include <mutex>

#include "runtime/abi.h"
#include "runtime/memory.h"
#include "target/memory.h"

namespace aoe::python {
namespace {

/// Allocates from one mapping as large as the machine's memory. Only touched pages are resident.
class BlockPool {
 public:
  /// It is never destroyed, as tensors may outlive everything else.
  static BlockPool& instance() {
    static auto* const pool = new BlockPool;
    return *pool;
  }

  /// Takes the smallest gap that fits, so that few pages are touched. Null if none fits.
  char* take(std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) return nullptr;
    const auto [start, length] = *best;
    gaps_.erase(best);
    if (length > bytes) gaps_.emplace(start + bytes, length - bytes);
    return start;
  }

  void give_back(char* start, std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (const auto after = gaps_.extract(start + bytes)) bytes += after.mapped();
    const auto next = gaps_.lower_bound(start);
    if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == start) {
      std::prev(next)->second += bytes;
    } else {
      gaps_.emplace(start, bytes);
    }
  }

  void trim() {
    const std::scoped_lock lock(mutex_);
    const std::int64_t page = ::sysconf(_SC_PAGESIZE);
    for (const auto& [start, length] : gaps_) {
      const std::int64_t first = runtime::round_up(start - range_, page);
      const std::int64_t end = (start - range_ + length) / page * page;
      if (first < end) ::madvise(range_ + first, end - first, MADV_DONTNEED);
    }
  }

 private:
  BlockPool() {
    const std::int64_t bytes = target::usable_memory();
    void* const range = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) return;
    ::madvise(range, bytes, MADV_HUGEPAGE);
    range_ = static_cast<char*>(range);
    gaps_.emplace(range_, bytes);
    const auto unlock = [] { instance().mutex_.unlock(); };
    ::pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  char* range_ = nullptr;
  std::map<char*, std::int64_t> gaps_;
};

}  // namespace

std::shared_ptr<char> take_block(std::int64_t bytes) {
  // Tensors of one power-of-two size would otherwise compete for the same cache sets.
  constexpr std::int64_t kStagger = 5 * runtime::kScratchAlignment;
  bytes = runtime::round_up(bytes, runtime::kScratchAlignment) + kStagger;
  if (char* const block = BlockPool::instance().take(bytes)) {
    return {block, [bytes](char* start) { BlockPool::instance().give_back(start, bytes); }};
  }
  const auto owner = std::make_shared<runtime::Memory>(bytes);
  return {owner, owner->data()};
}

void trim_blocks() { BlockPool::instance().trim(); }

}  // namespace aoe::python
