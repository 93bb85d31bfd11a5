// A stand-in for libcuda. It is strict about contexts, limits and bounds, and runs kernels on the
// host. An image's code is a library from `compile.h`.
#pragma once

#include <array>
#include <cstddef>
#include <string>

namespace aoe::mock {

struct Driver {
  /// The function of this name gives `failure`.
  std::string failing;
  int failure = 0;
  /// Contexts, allocations, modules and events that are not yet released.
  int live_objects = 0;
  int pushed_contexts = 0;
  void* last_stream = nullptr;
  std::size_t filled_bytes = 0;
  /// What a kernel did that a GPU does not allow. It fails every wait until it is cleared.
  std::string crash;
};
Driver& driver();

/// What each launch adds to the clock.
inline constexpr float kLaunchMs = 0.25F;

using Extents = std::array<unsigned, 3>;

/// Runs one launch, and gives what went wrong in it, if anything.
std::string run_grid(void (*stage)(void**), void** arguments, Extents grid, Extents block,
                     std::size_t shared_bytes);

}  // namespace aoe::mock
