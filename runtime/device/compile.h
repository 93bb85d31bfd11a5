// From the source of a kernel for a GPU to the image that a device loads. It needs no device.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "target/gpu.h"

namespace aoe::runtime {

struct Compiled {
  std::string image;  ///< Bytes to cache, to put in a model, or to give to `DeviceKernel`.
  /// The most over its stages, where the compiler tells: of a thread's registers, and of the memory
  /// that it uses for want of them.
  std::int64_t registers = 0;
  std::int64_t spilled_bytes = 0;
};

/// NVRTC compiles CUDA for the compute capability that the source names. OpenCL's image stays
/// source, which outlives any driver, and which the driver compiles as it loads it.
/// Any number of threads may call it at once. Throws `std::invalid_argument` if NVRTC is missing,
/// and `std::runtime_error` with the compiler's message.
Compiled compile_image(std::string_view source);

/// "nvrtc 13.0" or "opencl". Throws `std::invalid_argument` if NVRTC is missing.
std::string image_compiler(target::GpuApi api);

/// Tells apart machines that may not load each other's images of one source.
std::string image_kind(target::GpuApi api);

}  // namespace aoe::runtime
