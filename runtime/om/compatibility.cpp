#include "runtime/om/compatibility.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>

#include "runtime/device/device.h"
#include "support/environment.h"
#include "target/extensions.h"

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
  if (chip.gpu) return chip;
  const std::string advice =
      fmt::format("Convert the model again on this machine, or with --soc_version {}.",
                  target::generic_chip(chip.isa()).soc_version);
  target::Features missing = target::without(contents.extensions, target::host_extensions());
  if (!target::host_runs(contents.isa))
    missing.add(target::without(target::features_of(contents.isa), chip.features));
  if (!missing.empty()) {
    throw std::invalid_argument(
        fmt::format("{}, whose instruction set ({}) this machine, {}, lacks. {}", made,
                    fmt::join(target::feature_names(missing), ", "), chip.soc_version, advice));
  }
  if (const auto refusal =
          target::uses_amx(contents.extensions) ? target::request_amx() : std::nullopt) {
    throw std::invalid_argument(fmt::format("{}, and {}. {}", made, *refusal, advice));
  }
  return chip;
}

}  // namespace aoe::runtime::om
