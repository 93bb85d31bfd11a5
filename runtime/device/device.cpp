#include "runtime/device/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "runtime/device/drivers.h"

namespace aoe::runtime {
namespace {

void check_device_index(target::GpuApi api, int index, std::size_t count) {
  if (count == 0) {
    throw std::invalid_argument(
        api == target::GpuApi::Cuda
            ? "the CUDA driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
            : "OpenCL finds no device. Install your GPU's OpenCL driver, or pocl-opencl-icd to run "
              "on the CPU.");
  }
  if (index < 0 || std::cmp_greater_equal(index, count)) {
    throw std::invalid_argument(
        fmt::format("there is no {} device {}. Give --device or ASCEND_DEVICE_ID from 0 to {}.",
                    api == target::GpuApi::Cuda ? "CUDA" : "OpenCL", index, count - 1));
  }
}

}  // namespace

std::int64_t cache_flush_bytes(const target::Chip& chip) {
  if (!chip.gpu || chip.gpu->api == target::GpuApi::Cuda) return 2 * chip.l2_bytes;
  // OpenCL has one "global memory cache", for which a GPU's driver may report 0, or its L1. So
  // guess from the memory, as GPUs with more of it have a larger L2.
  constexpr std::int64_t kLargestGuess = 192 << 20;
  const std::int64_t memory = chip.gpu->memory_bytes;
  const bool reported = chip.gpu->is_cpu && chip.l2_bytes > 0;
  const std::int64_t guess = reported ? 0 : std::min(memory / 64, kLargestGuess);
  // A quarter of the memory is the least that a driver must allow in one allocation.
  return std::min(std::max(2 * chip.l2_bytes, guess), memory / 4);
}

void Device::flush_l2(Stream stream) {
  const std::scoped_lock lock{flush_mutex_};
  if (!flush_memory_.base) flush_memory_ = allocate(cache_flush_bytes(chip()));
  fill(flush_memory_.pointer(), std::byte{0}, flush_memory_.bytes, stream);
}

std::vector<target::Chip> list_devices(target::GpuApi api, const std::string& library) {
  return api == target::GpuApi::Cuda ? list_cuda_devices(library) : list_opencl_devices(library);
}

std::shared_ptr<Device> open_device(target::GpuApi api, int index, const std::string& library) {
  check_device_index(api, index, list_devices(api, library).size());
  return api == target::GpuApi::Cuda ? open_cuda_device(index, library)
                                     : open_opencl_device(index, library);
}

target::Chip identify_chip(std::optional<target::GpuApi> api, int index) {
  if (api) {
    const std::vector<target::Chip> chips = list_devices(*api);
    check_device_index(*api, index, chips.size());
    return chips[static_cast<std::size_t>(index)];
  }
  if (index == 0) return target::host_chip_without_caches();
  throw std::invalid_argument(fmt::format(
      "there is no CPU device {}. Give --device or ASCEND_DEVICE_ID 0, as the CPU is one device.",
      index));
}

std::shared_ptr<Device> open_device(const target::Chip& chip) {
  return chip.gpu && chip.gpu->devices > 0 ? open_device(chip.gpu->api, chip.gpu->index) : nullptr;
}

}  // namespace aoe::runtime
