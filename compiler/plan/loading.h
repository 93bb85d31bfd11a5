// From chosen tilings to kernels that are ready to run.
#pragma once

#include <span>
#include <vector>

#include "compiler/plan/selection.h"
#include "compiler/toolchain/kernel_cache.h"

namespace aoe::plan {

struct Wanted {
  const graph::Subgraph* subgraph = nullptr;
  Selection selection;
  const kernels::Source* source = nullptr;  ///< If it has been generated already.
};

/// Like `KernelCache::load_all`. The tuner checked only its own compiler's code, so a record that
/// another compiler builds is compared with the reference before it is cached, unless its device
/// is not at hand.
std::vector<toolchain::Loaded> load_kernels(std::span<const Wanted> wanted,
                                            const kernels::Target& target,
                                            const toolchain::KernelCache& cache,
                                            const toolchain::Compiler& compiler,
                                            const toolchain::Deadline& deadline = {});

}  // namespace aoe::plan
