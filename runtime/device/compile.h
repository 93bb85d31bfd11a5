// From the source of a kernel for a GPU to the image that a device loads. It needs no device.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "target/gpu.h"

namespace aoe::runtime {

struct CompiledImage {
  std::string image;  ///< Bytes to cache, to put in a model, or to give to `DeviceKernel`.
  /// The maximum over the kernel's stages of a thread's registers, and of its spilled bytes. 0 if
  /// the compiler does not report them.
  std::int64_t registers = 0;
  std::int64_t spilled_bytes = 0;
};

/// NVRTC compiles CUDA for the compute capability that the source names. OpenCL's image stays
/// source, which survives driver updates; the driver compiles it on loading. Any number of threads
/// may call it at once. Throws `std::invalid_argument` if NVRTC is missing, and
/// `std::runtime_error` with the compiler's message.
CompiledImage compile_image(std::string_view source);

/// "nvrtc 13.0" or "opencl". Throws `std::invalid_argument` if no NVRTC compiles for that GPU.
std::string image_compiler(target::GpuApi api, int compute_capability);

/// Part of the cache's key: machines that differ in it may be unable to load each other's images.
std::string image_kind(target::GpuApi api);

}  // namespace aoe::runtime
