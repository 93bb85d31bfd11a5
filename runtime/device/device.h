// A CUDA or OpenCL device: its memory, its streams and its clock. The drivers are found at run
// time.
//
//   launch.h          how a kernel describes its stages and takes its arguments
//   compile.h         source → image, which needs no device
//   device_kernel.h   image + device → launches
//   user_kernel.h     a kernel that a user wrote, with any arguments and any grid
//   device_program.h  a whole model on a device
//   cuda.cpp, opencl.cpp   the two implementations, behind `drivers.h`
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device/launch.h"
#include "target/chip.h"

namespace aoe::runtime {

/// An address in a device's memory. For CUDA, `base` is any device address, such as a PyTorch
/// tensor's; for OpenCL it is a `cl_mem`.
struct DevicePointer {
  void* base = nullptr;
  std::int64_t offset = 0;  ///< In bytes.

  DevicePointer operator+(std::int64_t bytes) const { return {base, offset + bytes}; }
};

/// An allocation on a device. Copies share it, and the last one frees it. It may outlive its
/// `Device`.
struct DeviceMemory {
  std::shared_ptr<void> base;
  std::int64_t bytes = 0;

  [[nodiscard]] DevicePointer pointer() const { return {base.get()}; }
};

/// A `CUstream` or a `cl_command_queue`. Null is the default one. Work on a stream runs in order.
struct Stream {
  void* handle = nullptr;
};

/// A kernel's code on a device. `DeviceKernel` is the way to use it.
class Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;
  virtual void enqueue(std::size_t stage, std::span<const DevicePointer> pointers,
                       std::span<const float> scalars, Stream stream) = 0;
};

class UserKernel;
struct UserCode;

/// Safe to share among threads, but not with a forked child. Every call checks the driver's status
/// and throws `std::runtime_error`. A kernel's crash shows at the next call that waits, and with
/// CUDA leaves the device unusable for the rest of the process.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  [[nodiscard]] virtual const target::Chip& chip() const = 0;

  /// The memory is aligned for any kernel, and uninitialised.
  virtual DeviceMemory allocate(std::int64_t bytes) = 0;
  /// These two wait for the stream.
  virtual void upload(DevicePointer to, const void* from, std::int64_t bytes, Stream stream) = 0;
  virtual void download(void* to, DevicePointer from, std::int64_t bytes, Stream stream) = 0;
  /// These two only enqueue.
  virtual void copy(DevicePointer to, DevicePointer from, std::int64_t bytes, Stream stream) = 0;
  virtual void fill(DevicePointer to, std::byte value, std::int64_t bytes, Stream stream) = 0;
  virtual void wait(Stream stream) = 0;

  virtual std::unique_ptr<Module> load(const Image& image) = 0;
  virtual std::unique_ptr<UserKernel> load(const UserCode& code) = 0;

  /// The device's own time, between two events, for the work that `enqueue` puts on the stream.
  virtual double time_us(const std::function<void()>& enqueue, Stream stream) = 0;
  /// Enqueues a write of twice the L2's size. Just before `time_us` it also keeps the device busy
  /// while the host enqueues, so that the host's launch overhead is not timed.
  void flush_l2(Stream stream);

 private:
  std::mutex flush_mutex_;
  DeviceMemory flush_memory_;
};

/// The devices, in the order of their numbers. `library` replaces the driver's usual name.
/// Throws `std::invalid_argument` if the driver is missing or does not start, saying what to do.
std::vector<target::Chip> list_devices(target::GpuApi api, const std::string& library = "");
/// Throws like `list_devices`, and if there is no such device.
std::shared_ptr<Device> open_device(target::GpuApi api, int index, const std::string& library = "");

/// Describes that device, or the CPU if `api` is empty, but does not read the CPU's cache sizes.
/// Throws like `open_device`.
target::Chip identify_chip(std::optional<target::GpuApi> api, int index);
/// Like `identify_chip`, with the CPU's cache sizes. Inline, so that libaoe does not link hwloc.
inline target::Chip find_chip(std::optional<target::GpuApi> api, int index) {
  const target::Chip chip = identify_chip(api, index);
  return api ? chip : target::host_chip();
}
/// Null if the chip is a CPU, or is not installed here.
std::shared_ptr<Device> open_device(const target::Chip& chip);

}  // namespace aoe::runtime
