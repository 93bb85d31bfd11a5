// Finds the chip that `--soc_version` names.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "target/chip.h"

namespace aoe::converter {

/// Without `api`, this machine's CPU or a portable one. With it, one of this machine's devices
/// (number `index`, if several have that name), or a GPU that is known by name.
/// Throws `std::invalid_argument`.
target::Chip chip_named(const std::string& soc_version, std::optional<target::GpuApi> api,
                        int index);

/// Empty if there is no driver, or it does not work.
std::vector<target::Chip> available_devices(target::GpuApi api);

}  // namespace aoe::converter
