// Compiles only if our declarations of CUDA and NVRTC agree with the toolkit's headers.
#include <type_traits>

#include "runtime/device/cuda_api.h"

/// A `void*` may stand for any pointer. Others must point to as many bytes.
template <typename Ours, typename Theirs>
constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Target = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Target>) {
      return true;
    } else {
      return alike<Target, std::remove_pointer_t<Theirs>>();
    }
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <typename R, typename... Ours, typename S, typename... Theirs>
constexpr bool alike(R (*)(Ours...), S (*)(Theirs...)) {
  return alike<R, S>() && (alike<Ours, Theirs>() && ...);
}

#define FUNCTION(result, name, ...) static_assert(alike((result(*)(__VA_ARGS__)) nullptr, &name));
#define CONSTANT(ours, theirs, value) static_assert(theirs == (value));

#include <cuda.h>
#include <nvrtc.h>
AOE_CUDA_FUNCTIONS(FUNCTION)
AOE_NVRTC_FUNCTIONS(FUNCTION)
AOE_CUDA_CONSTANTS(CONSTANT)
