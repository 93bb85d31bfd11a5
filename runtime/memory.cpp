#include "runtime/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

#include "target/numa.h"

namespace aoe::runtime {
namespace {

constexpr std::int64_t kHugePage = 2 << 20;

}  // namespace

Memory::Memory(std::int64_t bytes) : bytes_(bytes) {
  constexpr std::int64_t kPage = 4096;
  if (bytes == 0) return;
  const std::int64_t alignment = bytes >= kHugePage / 4 ? kHugePage : kPage;
  const auto size = static_cast<std::size_t>(round_up(bytes, alignment));
  data_.reset(static_cast<char*>(std::aligned_alloc(static_cast<std::size_t>(alignment), size)));
  if (!data_) throw std::bad_alloc();
  // Besides saving TLB misses, a huge page spreads a packed panel evenly over the L2's sets.
  if (alignment == kHugePage) ::madvise(data_.get(), size, MADV_HUGEPAGE);
}

Memory Memory::for_weights(std::int64_t bytes, int threads) {
  Memory memory(bytes);
  if (bytes < kHugePage || threads < 2) return memory;
  static const std::map<int, int> cores = target::cores_by_node(target::job_cores(), "/");
  target::interleave(memory.data(), static_cast<std::size_t>(bytes),
                     target::nodes_for(cores, threads));
  return memory;
}

void Memory::Free::operator()(char* block) const { std::free(block); }

char* scratch_arena(std::int64_t bytes) {
  static thread_local Memory memory;
  if (memory.bytes() < bytes) {
    memory = {};  // Freed first, so that the peak is not the sum of both.
    memory = Memory(bytes);
  }
  return memory.data();
}

}  // namespace aoe::runtime
