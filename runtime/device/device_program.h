// A whole model on a device. Its weights and arena stay there, and a run copies only its inputs
// and outputs.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/device/device_kernel.h"
#include "runtime/executable.h"

namespace aoe::runtime {

/// The weights uploaded to a device, so that programs can share them. A weight is identified by its
/// host address, so it must not move while this object is in use.
class DeviceWeights {
 public:
  explicit DeviceWeights(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  /// Null for a CPU.
  static std::unique_ptr<DeviceWeights> open(const target::Chip& chip);

  [[nodiscard]] const std::shared_ptr<Device>& device() const { return device_; }
  /// Uploads a weight, unless it is already on the device. Not thread-safe.
  DeviceMemory upload(const Constant& weight);

 private:
  std::shared_ptr<Device> device_;
  std::map<std::pair<const char*, std::int64_t>, std::weak_ptr<void>> uploaded_;
};

/// Concurrent runs are serialised, as they share one arena.
class DeviceProgram final : public Executable {
 public:
  /// Loads the program's `images`, and runs its setup. Throws like `DeviceKernel` and `prepare`.
  DeviceProgram(const Program& program, DeviceWeights& weights);

  [[nodiscard]] bool run(std::span<void* const> inputs,
                         std::span<void* const> outputs) const override;

 private:
  /// A step, with its places turned into pointers.
  struct BoundStep {
    const DeviceKernel* kernel = nullptr;
    std::vector<DevicePointer> buffers;
    DevicePointer prepared;
  };

  void set_up(const Program& program, DeviceWeights& weights);
  void place_constants(const Program& program, const Step& step, DeviceWeights& weights);
  [[nodiscard]] std::vector<DeviceMemory> allocate_ports(const Program& program,
                                                         Place::Space space) const;
  [[nodiscard]] BoundStep bind(const Step& step) const;
  [[nodiscard]] DeviceCall call_of(const BoundStep& step, const DeviceMemory& scratch) const;

  std::shared_ptr<Device> device_;
  FaultFlag fault_;
  std::vector<DeviceKernel> kernels_;
  std::vector<DeviceMemory> constants_;
  std::vector<DeviceMemory> inputs_;
  std::vector<DeviceMemory> outputs_;
  DeviceMemory arena_;
  DeviceMemory scratch_;
  std::vector<BoundStep> steps_;
  mutable std::mutex running_;
};

}  // namespace aoe::runtime
