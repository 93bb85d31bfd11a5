// Launches kernels on PyTorch's current CUDA stream. Every function needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>
#include <string>

#include "runtime/device/device_kernel.h"

namespace aoe::python {

/// Loads an image once, and never unloads it: a CUDA graph that captured a launch may be replayed
/// at any time, and a forked child must not call the driver. Throws like `DeviceKernel`.
runtime::DeviceKernel resident_kernel(const target::Chip& chip, const std::string& image);

class GpuLauncher {
 public:
  /// `hooks` is an `aoe._cuda.LaunchHooks`.
  explicit GpuLauncher(nanobind::handle hooks);

  /// Negative for a tensor on the CPU.
  [[nodiscard]] int device_of(nanobind::handle tensor) const;
  /// Whether PyTorch lets the operator use TF32 now.
  [[nodiscard]] bool tf32() const;
  /// Whether the current stream is being captured into a CUDA graph.
  [[nodiscard]] bool is_capturing() const;

  /// Launches on the device's current stream, with scratch from PyTorch's allocator. A kernel that
  /// `may_fault` gets a flag to set, but nothing reads it, as that would mean waiting for the GPU.
  void enqueue(const runtime::DeviceKernel& kernel, std::span<void* const> buffers,
               std::span<const float> scalars, bool may_fault, int device) const;

 private:
  nanobind::object device_of_, stream_of_, is_capturing_, tf32_, scratch_;
};

}  // namespace aoe::python
