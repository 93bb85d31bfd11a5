#include "runtime/device/device_kernel.h"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>
#include <vector>

#include "runtime/memory.h"

namespace aoe::runtime {
namespace {

bool misaligned(DevicePointer pointer, const Launch& launch, std::size_t buffer) {
  if (pointer.base == nullptr) return false;
  const auto base =
      launch.api == target::GpuApi::Cuda ? reinterpret_cast<std::intptr_t>(pointer.base) : 0;
  return (base + pointer.offset) % launch.buffers[buffer].alignment != 0;
}

std::string device_kind(target::GpuApi api, int compute_capability) {
  return api == target::GpuApi::Cuda ? fmt::format("CUDA's sm_{}", compute_capability) : "OpenCL";
}

}  // namespace

FaultFlag::FaultFlag(std::shared_ptr<Device> device)
    : device_(std::move(device)), memory_(device_->allocate(sizeof(std::int64_t))) {
  device_->fill(pointer(), std::byte{0}, memory_.bytes, {});
}

bool FaultFlag::take() const {
  std::int64_t raised = 0;
  device_->download(&raised, pointer(), memory_.bytes, {});
  if (raised != 0) device_->fill(pointer(), std::byte{0}, memory_.bytes, {});
  return raised != 0;
}

DeviceKernel::DeviceKernel(std::shared_ptr<Device> device, std::string_view image)
    : device_(std::move(device)) {
  const Image read = read_image(image);
  launch_ = read.launch;
  const target::Gpu gpu = device_->chip().gpu.value_or(target::Gpu{});
  // A cubin runs on later revisions of its architecture, and on no other.
  if (launch_.api != gpu.api || launch_.compute_capability / 10 != gpu.compute_capability / 10 ||
      launch_.compute_capability > gpu.compute_capability) {
    throw std::invalid_argument(
        fmt::format("a kernel for {} does not run on {}, which is {}. Build it for {}.",
                    device_kind(launch_.api, launch_.compute_capability), gpu.name,
                    device_kind(gpu.api, gpu.compute_capability), device_->chip().soc_version));
  }
  module_ = device_->load(read);
}

std::int64_t DeviceKernel::scratch_bytes(const DeviceCall& call) const {
  if (call.buffers.size() != launch_.buffers.size()) {
    throw std::logic_error("a kernel is given the wrong number of buffers");
  }
  std::int64_t bytes = round_up(launch_.shared_bytes, kDeviceAlignment);
  if (call.prepared.base == nullptr) bytes += round_up(launch_.prepared_bytes, kDeviceAlignment);
  for (std::size_t i = 0; i < call.buffers.size(); ++i) {
    if (misaligned(call.buffers[i], launch_, i)) {
      bytes += round_up(launch_.buffers[i].bytes, kDeviceAlignment);
    }
  }
  return bytes;
}

void DeviceKernel::prepare(const DeviceCall& call) const { enqueue_stages(call, true, false); }

void DeviceKernel::enqueue(const DeviceCall& call) const {
  enqueue_stages(call, call.prepared.base == nullptr, true);
}

void DeviceKernel::enqueue_stages(const DeviceCall& call, bool preparing, bool others) const {
  if (scratch_bytes(call) > 0 && call.scratch.base == nullptr) {
    throw std::logic_error("a kernel is not given its scratch");
  }
  std::int64_t taken = 0;
  const auto take = [&](std::int64_t bytes) {
    return call.scratch + std::exchange(taken, taken + round_up(bytes, kDeviceAlignment));
  };
  const DevicePointer shared = take(launch_.shared_bytes);
  const DevicePointer prepared =
      call.prepared.base != nullptr ? call.prepared : take(launch_.prepared_bytes);

  std::vector<DevicePointer> pointers(call.buffers.begin(), call.buffers.end());
  for (std::size_t i = 0; i < pointers.size(); ++i) {
    if (!misaligned(call.buffers[i], launch_, i)) continue;
    // An output is copied in too, as the kernel may not write all of its bytes.
    pointers[i] = take(launch_.buffers[i].bytes);
    device_->copy(pointers[i], call.buffers[i], launch_.buffers[i].bytes, call.stream);
  }
  pointers.insert(pointers.end(), {prepared, shared, call.fault});

  // Preparing stages read no scalar, so a call to them need not have any.
  std::vector<float> scalars(call.scalars.begin(), call.scalars.end());
  if (others && std::ssize(scalars) != launch_.scalars) {
    throw std::logic_error("a kernel is given the wrong number of scalars");
  }
  scalars.resize(static_cast<std::size_t>(launch_.scalars));
  for (std::size_t stage = 0; stage < launch_.stages.size(); ++stage) {
    if (launch_.stages[stage].preparing ? preparing : others) {
      module_->enqueue(stage, pointers, scalars, call.stream);
    }
  }
  for (std::size_t i = 0; others && i < call.buffers.size(); ++i) {
    if (launch_.buffers[i].written && misaligned(call.buffers[i], launch_, i)) {
      device_->copy(call.buffers[i], pointers[i], launch_.buffers[i].bytes, call.stream);
    }
  }
}

}  // namespace aoe::runtime
