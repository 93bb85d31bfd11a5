#include "runtime/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace aoe::runtime {

Memory::Memory(std::int64_t bytes) : bytes_(bytes) {
  constexpr std::int64_t kPage = 4096;
  constexpr std::int64_t kHugePage = 2 << 20;
  if (bytes == 0) return;
  const std::int64_t alignment = bytes >= kHugePage / 4 ? kHugePage : kPage;
  const auto size = static_cast<std::size_t>(round_up(bytes, alignment));
  data_.reset(static_cast<char*>(std::aligned_alloc(static_cast<std::size_t>(alignment), size)));
  if (!data_) throw std::bad_alloc();
  // Besides saving TLB misses, a huge page spreads a packed panel evenly over the L2's sets.
  if (alignment == kHugePage) ::madvise(data_.get(), size, MADV_HUGEPAGE);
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
