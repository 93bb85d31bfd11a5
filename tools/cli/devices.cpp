#include "tools/cli/devices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <stdexcept>

#include "runtime/device/device.h"
#include "target/gpu_names.h"
#include "tools/cli/flag_values.h"

namespace aoe::cli {
namespace {

using target::GpuApi;

std::optional<GpuApi> api_of_target(const std::string& typed) {
  const std::string target = folded(typed);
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

target::Chip cpu_named(const std::string& soc_version) {
  target::Chip host = target::host_chip();
  const std::string name = folded(soc_version);
  if (name == host.soc_version) return host;
  std::vector<std::string> portable;
  for (const auto isa : {target::Isa::Avx2, target::Isa::Avx512, target::Isa::Neon}) {
    if (!target::host_runs(isa)) continue;
    target::Chip generic = target::generic_chip(isa);
    portable.push_back(generic.soc_version);
    if (name != generic.soc_version) continue;
    if (isa != host.isa) return generic;
    host.bfloat16_pairs = false;
    host.soc_version = name;  // The bank's tilings lie in spaces that these caches shaped.
    return host;
  }
  const bool ascend = name.starts_with("ascend") || name.starts_with("kirin");
  throw std::invalid_argument(fmt::format(
      "--soc_version {} {}. Leave it out to convert for this machine, {}, or use {} for a portable "
      "model.{}",
      soc_version,
      ascend ? "is an Ascend chip, which AOE does not target"
             : "is neither this machine nor a portable name that it can run",
      host.soc_version, fmt::join(portable, " or "),
      ascend ? "" : " For another chip, run atc on that chip."));
}

target::Chip device_named(const std::string& soc_version, GpuApi api, int index) {
  const std::string name = folded(soc_version);
  std::optional<target::Chip> found;
  std::set<std::string> names;
  int number = 0;
  for (const target::Chip& chip : devices_at_hand(api)) {
    if (chip.soc_version == name && (!found || number == index)) found = chip;
    names.insert(chip.soc_version);
    ++number;
  }
  if (!found) found = target::known_gpu(name);
  if (found) return *found;
  throw std::invalid_argument(fmt::format(
      "--soc_version {} is not among this machine's {} devices ({}). Run atc where it is: only "
      "nvidia-a100-sm80 and nvidia-h100-sm90 need not be at hand.",
      soc_version, target::target_name(api),
      names.empty() ? "it has none" : fmt::format("{}", fmt::join(names, ", "))));
}

}  // namespace

target::Chip DeviceChoice::chip() const { return runtime::find_chip(api, index); }

DeviceChoice choose_device(const DeviceFlags& flags, const support::Environment& environment) {
  return {flags.target.has_value(), api_of_target(flags.target.value_or("cpu")),
          integer("--device", flags.number, 0).value_or(environment.device_id)};
}

target::Chip chip_for_dump(DeviceChoice choice, dump::Workload& workload) {
  const bool on_cuda = workload.device.starts_with("cuda");
  const bool on_cpu = workload.device.starts_with("cpu") || workload.device.empty();
  const auto dumped = on_cuda ? std::optional(GpuApi::Cuda) : std::nullopt;
  if (!choice.has_target && !on_cuda && !on_cpu) {
    throw std::invalid_argument(
        fmt::format("the dump was made on {}, which AOE does not target. Record the step on the "
                    "CPU or on CUDA.",
                    workload.device));
  }
  if (!choice.has_target) choice.api = dumped;
  if (choice.api != dumped) {
    workload.soc_version.clear();
    for (dump::Task& task : workload.tasks) task.origin.reset();
    workload.not_raced = choice.api == GpuApi::OpenCl
                             ? "PyTorch has no kernels for OpenCL"
                             : "the step was dumped on another kind of device";
  }
  return choice.chip();
}

void imply_target(const std::string& soc_version, DeviceFlags& flags) {
  const std::string name = folded(soc_version);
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

target::Chip chip_named(const std::string& soc_version, const DeviceChoice& choice) {
  return choice.api ? device_named(soc_version, *choice.api, choice.index) : cpu_named(soc_version);
}

std::vector<target::Chip> devices_at_hand(GpuApi api) {
  try {
    return runtime::list_devices(api);
  } catch (const std::exception&) {
    return {};  // Whoever asks for that target is told why.
  }
}

}  // namespace aoe::cli
