#include "runtime/om/compatibility.h"

#include <fmt/format.h>

#include <stdexcept>

#include "runtime/device/device.h"
#include "support/environment.h"

namespace aoe::runtime::om {
namespace {

/// CUDA devices of one compute capability run the same kernels. OpenCL has no such classes, so the
/// device's name must match.
bool device_runs(const target::Chip& chip, const target::Gpu& gpu, const std::string& soc_version) {
  return gpu.api == target::GpuApi::Cuda
             ? soc_version.ends_with(fmt::format("-sm{}", gpu.compute_capability))
             : soc_version == chip.soc_version;
}

}  // namespace

target::Chip chip_to_run(const Contents& contents, const std::filesystem::path& path,
                         std::optional<int> device) {
  const std::string made =
      fmt::format("{} was converted for {}", path.string(), contents.soc_version);
  if (!device) device = contents.api ? support::read_environment().device_id : 0;
  target::Chip chip;
  try {
    chip = identify_chip(contents.api, *device);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}, and {}", made, error.what()));
  }
  if (chip.gpu && !device_runs(chip, *chip.gpu, contents.soc_version)) {
    throw std::invalid_argument(
        fmt::format("{0}, and {1} device {2} is {3}. Choose another with ASCEND_DEVICE_ID, or "
                    "convert the model again with --soc_version {3}.",
                    made, target::target_name(contents.api), *device, chip.soc_version));
  }
  if (!chip.gpu &&
      (!target::host_runs(contents.isa) || !chip.features.includes(contents.extensions))) {
    throw std::invalid_argument(fmt::format(
        "{}, whose instruction set ({}{}) this machine, {}, lacks. Convert the model again on this "
        "machine, or with --soc_version {}.",
        made, target::isa_name(contents.isa),
        contents.extensions.has(target::Feature::FastBFloat16Dot) ? " with AMD's bfloat16" : "",
        chip.soc_version, target::generic_chip(chip.isa()).soc_version));
  }
  return chip;
}

}  // namespace aoe::runtime::om
