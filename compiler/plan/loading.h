// Compiles and loads the kernels for selected tilings.
#pragma once

#include <span>
#include <vector>

#include "compiler/plan/selection.h"
#include "compiler/toolchain/kernel_cache.h"

namespace aoe::plan {

struct KernelRequest {
  const graph::Subgraph* subgraph = nullptr;
  Selection selection;
  const compiler::Source* source = nullptr;  ///< Set if the source has been generated already.
};

/// Like `KernelCache::load_all`. The tuner checked only the code of its own compiler. So if another
/// compiler builds a record's kernel, the kernel is compared with the reference before it is
/// cached, unless its device is not available.
std::vector<toolchain::LoadedKernel> load_kernels(std::span<const KernelRequest> requests,
                                                  const compiler::Target& target,
                                                  const toolchain::KernelCache& cache,
                                                  const toolchain::Compiler& compiler,
                                                  const support::Deadline& deadline = {});

}  // namespace aoe::plan
