#include "converter/chips.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <set>
#include <stdexcept>

#include "runtime/device/device.h"
#include "target/gpu_names.h"

namespace aoe::converter {
namespace {

target::Chip cpu_named(const std::string& soc_version) {
  target::Chip host = target::host_chip();
  const std::string name = boost::to_lower_copy(boost::trim_copy(soc_version));
  if (name == host.soc_version) return host;
  std::vector<std::string> portable;
  for (const auto isa : {target::Isa::Avx2, target::Isa::Avx512, target::Isa::Neon}) {
    if (!target::host_runs(isa)) continue;
    target::Chip generic = target::generic_chip(isa);
    portable.push_back(generic.soc_version);
    if (name != generic.soc_version) continue;
    if (isa != host.isa()) return generic;
    host.features = generic.features;
    // Keep the host's cache sizes: the bank's tilings come from spaces that depend on them.
    host.soc_version = name;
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

target::Chip device_named(const std::string& soc_version, target::GpuApi api, int index) {
  const std::string name = boost::to_lower_copy(boost::trim_copy(soc_version));
  std::optional<target::Chip> found;
  std::set<std::string> names;
  int number = 0;
  for (const target::Chip& chip : available_devices(api)) {
    if (chip.soc_version == name && (!found || number == index)) found = chip;
    names.insert(chip.soc_version);
    ++number;
  }
  if (!found) found = target::known_gpu(name);
  if (found) return *found;
  throw std::invalid_argument(fmt::format(
      "--soc_version {} is not among this machine's {} devices ({}). Run atc where it is: only "
      "nvidia-a100-sm80 and nvidia-h100-sm90 need not be present.",
      soc_version, target::target_name(api),
      names.empty() ? "it has none" : fmt::format("{}", fmt::join(names, ", "))));
}

}  // namespace

target::Chip chip_named(const std::string& soc_version, std::optional<target::GpuApi> api,
                        int index) {
  return api ? device_named(soc_version, *api, index) : cpu_named(soc_version);
}

std::vector<target::Chip> available_devices(target::GpuApi api) {
  try {
    return runtime::list_devices(api);
  } catch (const std::exception&) {
    return {};  // A command that asks for this kind of device reports the cause.
  }
}

}  // namespace aoe::converter
