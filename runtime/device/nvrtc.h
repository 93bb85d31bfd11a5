// Finds and loads an NVRTC that suits the driver and the GPU.
#pragma once

#include <string>
#include <utility>

#include "runtime/device/cuda_api.h"
#include "runtime/device/shared_library.h"

namespace aoe::runtime {

struct Nvrtc {
  /// Throws `std::runtime_error` unless the status is success.
  void check(int status) const;
  [[nodiscard]] std::pair<int, int> version() const;
  /// Gets a program's log or cubin.
  std::string fetch(void* program, int (*size_of)(void*, std::size_t*),
                    int (*get)(void*, char*)) const;

  SharedLibrary library;
  AOE_NVRTC_FUNCTIONS(AOE_LIBRARY_FUNCTION)  // NOLINT(readability-identifier-naming)
};

/// The first that compiles for that GPU: each release adds some and drops others. Throws
/// `std::invalid_argument` if there is none.
const Nvrtc& nvrtc_for(int compute_capability);

}  // namespace aoe::runtime
