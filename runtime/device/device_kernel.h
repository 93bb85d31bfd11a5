// A kernel that is loaded on a device, and launching it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "runtime/device/device.h"

namespace aoe::runtime {

/// Memory for `DeviceCall::fault`, on the default stream. It starts as 0.
class FaultFlag {
 public:
  explicit FaultFlag(std::shared_ptr<Device> device);

  [[nodiscard]] DevicePointer pointer() const { return memory_.pointer(); }
  /// Waits for the stream, returns whether a kernel set the flag, and clears it.
  [[nodiscard]] bool take() const;

 private:
  std::shared_ptr<Device> device_;
  DeviceMemory memory_;
};

struct DeviceCall {
  /// Inputs, then outputs. They need only the alignment of their elements, but one that lacks the
  /// alignment that the launch names is copied through the scratch.
  std::span<const DevicePointer> buffers;
  std::span<const float> scalars;
  /// At least `DeviceKernel::scratch_bytes`, aligned to `kDeviceAlignment`.
  DevicePointer scratch;
  /// An int64, which the caller zeroes and reads. It becomes 1 on an index out of range.
  DevicePointer fault;
  /// What `DeviceKernel::prepare` filled. Without it, constants are prepared anew.
  DevicePointer prepared;
  Stream stream;
};

/// Copies share the loaded code, and any number of threads may launch it. Nothing here allocates on
/// the device or waits for it.
class DeviceKernel {
 public:
  /// Throws `std::invalid_argument` if the image was made for another kind of device, and
  /// `std::runtime_error` if it is no image, or does not load.
  DeviceKernel(std::shared_ptr<Device> device, std::string_view image);

  [[nodiscard]] const Launch& launch() const { return launch_; }

  /// The scratch that a call needs, which depends on its `buffers` and `prepared`.
  [[nodiscard]] std::int64_t scratch_bytes(const DeviceCall& call) const;
  /// Enqueues the stages that fill `call.prepared`. They read only constant inputs, and any other
  /// buffer may be null. In later calls, a buffer that only these stages read may be null.
  void prepare(const DeviceCall& call) const;
  void enqueue(const DeviceCall& call) const;

 private:
  void enqueue_stages(const DeviceCall& call, bool preparing, bool others) const;

  std::shared_ptr<Device> device_;
  Launch launch_;
  std::shared_ptr<Module> module_;
};

}  // namespace aoe::runtime
