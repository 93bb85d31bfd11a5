// The description of a GPU, or of any other CUDA or OpenCL device.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace aoe::target {

enum class GpuApi : std::uint8_t { Cuda, OpenCl };

/// As `--device_target` spells it. The CPU has no API.
constexpr const char* target_name(std::optional<GpuApi> api) {
  if (!api) return "CPU";
  return *api == GpuApi::Cuda ? "GPU" : "OpenCL";
}
constexpr std::optional<GpuApi> api_named(std::string_view name) {
  for (const GpuApi api : {GpuApi::Cuda, GpuApi::OpenCl}) {
    if (name == target_name(api)) return api;
  }
  return std::nullopt;
}

/// The fields use CUDA's terms: OpenCL calls a block a work-group, and shared memory local memory.
/// A limit that OpenCL does not report has a value typical of a GPU.
struct Gpu {
  GpuApi api = GpuApi::Cuda;
  std::string name;            ///< As the driver reports it.
  int compute_capability = 0;  ///< 90 for sm_90, and 0 through OpenCL.
  bool is_cpu = false;         ///< An OpenCL driver that runs kernels on the host's cores.
  std::int64_t warp_size = 32;
  std::int64_t multiprocessors = 1;
  std::int64_t threads_per_block = 1024;
  std::int64_t threads_per_multiprocessor = 2048;
  std::int64_t registers_per_thread = 255;
  std::int64_t registers_per_multiprocessor = 65536;
  std::int64_t shared_bytes_per_block = 0;
  std::int64_t shared_bytes_per_multiprocessor = 0;
  std::int64_t memory_bytes = 0;
  int index = 0;    ///< Its number among this machine's `devices` of that API.
  int devices = 0;  ///< 0 if it is known only by its name, and is not installed here.
};

}  // namespace aoe::target
