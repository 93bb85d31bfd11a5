// The functions of cuda.cpp and opencl.cpp that device.cpp dispatches to.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/device/device.h"

namespace aoe::runtime {

std::vector<target::Chip> list_cuda_devices(const std::string& library);
std::shared_ptr<Device> open_cuda_device(int index, const std::string& library);
/// The newest CUDA release that the driver runs, such as 13; 0 without a driver.
int cuda_driver_release();

std::vector<target::Chip> list_opencl_devices(const std::string& library);
std::shared_ptr<Device> open_opencl_device(int index, const std::string& library);

/// What `Device::flush_l2` writes.
std::int64_t cache_flush_bytes(const target::Chip& chip);

}  // namespace aoe::runtime
