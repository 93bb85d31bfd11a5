// Runs stages of kernels, one after another, in one parallel region.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/abi.h"
#include "runtime/threads.h"

namespace aoe::runtime {

struct StageCall {
  KernelEntry entry = nullptr;
  const KernelCall* call = nullptr;
  std::int64_t number = 0;
  std::int64_t tasks = 0;
  bool waits = true;  ///< It starts only after all earlier stages have finished.
};

/// A thread's scratch starts on its own page, where no prefetcher of another core reaches.
inline constexpr std::int64_t kPageBytes = 4096;

/// The scratch that `run_region` needs, if no task needs more than `local_bytes`. Whole pages.
std::int64_t region_bytes(std::int64_t local_bytes, int threads);
void run_region(std::span<const StageCall> stages, std::int64_t local_bytes, char* scratch,
                Threading threading);

}  // namespace aoe::runtime
