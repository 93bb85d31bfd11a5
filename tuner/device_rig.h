// The rig on a CUDA or OpenCL device.
#pragma once

#include <map>
#include <memory>

#include "graph/reference/reference.h"
#include "runtime/device/device_kernel.h"
#include "tuner/rig.h"

namespace aoe::tuner {

/// A worker's device. Loading can cost an OpenCL driver a compile, so it keeps what it has loaded.
class RigDevice {
 public:
  explicit RigDevice(std::shared_ptr<runtime::Device> device) : device_(std::move(device)) {}

  [[nodiscard]] const std::shared_ptr<runtime::Device>& get() const { return device_; }
  runtime::DeviceKernel load(const std::filesystem::path& image);

 private:
  std::shared_ptr<runtime::Device> device_;
  std::map<std::filesystem::path, runtime::DeviceKernel> loaded_;
};

/// Every call is timed by the device's own clock, after its L2 is flushed. `device` and `inputs`
/// must outlive the rig. A device that is full is `std::bad_alloc`.
std::unique_ptr<Rig> make_device_rig(RigDevice& device, const graph::Subgraph& subgraph,
                                     const graph::Inputs& inputs);

}  // namespace aoe::tuner
