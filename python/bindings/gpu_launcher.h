// Launches kernels among PyTorch's own on a CUDA device. All of it needs the GIL.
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
  /// `launching` is an `aoe._cuda.Launching`.
  explicit GpuLauncher(nanobind::handle launching);

  /// Negative for a tensor on the CPU.
  [[nodiscard]] int device_of(nanobind::handle tensor) const;
  /// Whether PyTorch lets the operator use TF32 now.
  [[nodiscard]] bool tf32() const;
  /// Whether the current stream is being captured into a CUDA graph.
  [[nodiscard]] bool is_capturing() const;

  /// On the device's current stream, with scratch from PyTorch's allocator. It never waits, so
  /// nothing reads the flag that a kernel which `may_fault` raises.
  void enqueue(const runtime::DeviceKernel& kernel, std::span<void* const> buffers,
               std::span<const float> scalars, bool may_fault, int device) const;

 private:
  nanobind::object device_of_, stream_of_, is_capturing_, tf32_, scratch_;
};

}  // namespace aoe::python
