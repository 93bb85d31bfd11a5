// The contract between a generated kernel and the host that runs it.
//
// A kernel is a shared object with no dependencies that exports two symbols:
//
//   const long aoe_kernel[];   a `KernelHeader`, then the task count of each stage
//   void aoe_run(const KernelCall* call, long stage, long task, char* local);
//
// A kernel with open sizes also exports `const long aoe_sizes[]`, the sizes that it is tuned at. If
// its scratch or its tasks depend on the sizes, `aoe_kernel` has 0 for those, and it exports
//
//   void aoe_needs(const KernelCall* call, long* needs);
//
// which reads only `call->sizes`, and gives the shared bytes, the local bytes, and each stage's
// tasks. A kernel that uses AMX exports `aoe_amx`, and the host must then get Linux's permission
// for it.
//
// Stages run in order. The tasks of a stage are independent, and results do not depend on which
// thread runs which. Neighbouring tasks tend to share data. `local` is the calling thread's
// scratch. All scratch is aligned to `kScratchAlignment` and holds garbage; buffers need only the
// alignment of their elements. An output of a map-reduce kernel may be an input of the same layout.
#pragma once

#include <cstdint>

namespace aoe::runtime {

inline constexpr std::int64_t kAbiVersion = 1;
inline constexpr std::int64_t kScratchAlignment = 64;

struct KernelHeader {
  std::int64_t abi_version;
  std::int64_t prepared_bytes;
  std::int64_t shared_bytes;
  std::int64_t local_bytes;
  /// This many leading stages read only constant inputs and fill `prepared`. They run once.
  std::int64_t preparing_stages;
  std::int64_t stages;
};

struct KernelCall {
  void* const* buffers;  ///< Inputs, then outputs.
  const float* scalars;
  char* prepared;
  char* shared;
  /// Starts at 0. A task that meets an index out of range skips it and stores 1 here.
  std::int64_t* fault;
  const std::int64_t* sizes = nullptr;  ///< The extents and strides that are open.
};

using KernelEntry = void (*)(const KernelCall*, std::int64_t stage, std::int64_t task, char* local);

}  // namespace aoe::runtime
