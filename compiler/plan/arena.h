// Packs buffers with known lifetimes into one block of memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace aoe::plan {

struct Lifetime {
  std::int64_t bytes = 0;
  std::size_t first = 0;  ///< The first and last time step at which the buffer is in use.
  std::size_t last = 0;
  std::int64_t offset = 0;
};

/// Sets each buffer's offset, aligned to a cache line, and returns the size of the block.
std::int64_t pack_arena(std::span<Lifetime> buffers);

}  // namespace aoe::plan
