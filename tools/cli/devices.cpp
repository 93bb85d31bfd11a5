#include "tools/cli/devices.h"

#include <fmt/format.h>

#include <stdexcept>

#include "runtime/device/device.h"
#include "target/gpu_names.h"
#include "tools/cli/flag_values.h"

namespace aoe::cli {
namespace {

using target::GpuApi;

std::optional<GpuApi> api_of_target(const std::string& typed) {
  const std::string target = lower_without_spaces(typed);
  if (target == "gpu" || target == "cuda") return GpuApi::Cuda;
  if (target == "opencl") return GpuApi::OpenCl;
  if (target.starts_with("ascend") || target == "npu") {
    throw std::invalid_argument(
        fmt::format("--device_target {} names an Ascend chip, which AOE does not target. Use CPU, "
                    "GPU or OpenCL.",
                    typed));
  }
  if (target != "cpu") reject("--device_target", typed, "CPU, GPU or OpenCL");
  return std::nullopt;
}

}  // namespace

target::Chip DeviceChoice::chip() const { return runtime::find_chip(api, index); }

DeviceChoice choose_device(const DeviceFlags& flags, const support::Environment& environment) {
  return {flags.target.has_value(), api_of_target(flags.target.value_or("cpu")),
          integer("--device", flags.number, 0).value_or(environment.device_id)};
}

void imply_target(const std::string& soc_version, DeviceFlags& flags) {
  const std::string name = lower_without_spaces(soc_version);
  std::optional<GpuApi> api;
  // NVIDIA makes CPUs too.
  if (name.starts_with("nvidia-") && !name.ends_with("-neon")) api = GpuApi::Cuda;
  if (name.starts_with("opencl-")) api = GpuApi::OpenCl;
  if (flags.target && api_of_target(*flags.target) != api) {
    throw std::invalid_argument(
        fmt::format("--soc_version {} is no chip of --device_target {}. Give only one of them.",
                    soc_version, *flags.target));
  }
  flags.target = target::target_name(api);
}

}  // namespace aoe::cli
