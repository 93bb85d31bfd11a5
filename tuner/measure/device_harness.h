// The harness on a CUDA or OpenCL device.
#pragma once

#include <map>
#include <memory>

#include "graph/reference/reference.h"
#include "runtime/device/device_kernel.h"
#include "tuner/measure/harness.h"

namespace aoe::tuner {

/// A device, and a cache of the kernels loaded on it, as an OpenCL driver may compile at each load.
class DeviceKernelCache {
 public:
  explicit DeviceKernelCache(std::shared_ptr<runtime::Device> device)
      : device_(std::move(device)) {}

  [[nodiscard]] const std::shared_ptr<runtime::Device>& device() const { return device_; }
  runtime::DeviceKernel load(const std::filesystem::path& image);

 private:
  std::shared_ptr<runtime::Device> device_;
  std::map<std::filesystem::path, runtime::DeviceKernel> loaded_;
};

/// Every call is timed by the device's own clock, after its L2 is flushed. `device` and `inputs`
/// must outlive the harness. Throws `std::bad_alloc` if the device is out of memory.
std::unique_ptr<Harness> make_device_harness(DeviceKernelCache& device,
                                             const graph::Subgraph& subgraph,
                                             const graph::Inputs& inputs);

}  // namespace aoe::tuner
