// Compiles and loads the kernels for selected tilings.
#pragma once

#include <cstddef>
#include <functional>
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

using HostBuffers = std::vector<std::vector<std::byte>>;
/// Runs a kernel on buffers and scalars. Returns false if the kernel met an index out of range.
using KernelRun = std::function<bool(HostBuffers&, std::span<const float>)>;

/// Whether a kernel of the subgraph is right on sample inputs. `slack` adds to the tolerance.
bool matches_reference(const graph::Subgraph& subgraph, const KernelRun& run, double slack = 0);

/// Like `KernelCache::load_all`. The tuner checked only the code of its own compiler. So if another
/// compiler builds a record's kernel, the kernel is compared with the reference before it is
/// cached, unless its device is not available.
std::vector<toolchain::LoadedKernel> load_kernels(std::span<const KernelRequest> requests,
                                                  const compiler::Target& target,
                                                  const toolchain::KernelCache& cache,
                                                  const toolchain::Compiler& compiler,
                                                  const support::Deadline& deadline = {});

}  // namespace aoe::plan
