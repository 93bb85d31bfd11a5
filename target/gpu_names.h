// The `soc_version` of a GPU, and built-in descriptions of a few GPUs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "target/chip.h"

namespace aoe::target {

/// "nvidia-h100-sm90" whatever the board or its memory, "nvidia-h100-mig-1g-10gb-sm90" for a
/// slice of it, or "opencl-" and the device's name.
std::string soc_version_of(const Gpu& gpu);

/// Describes "nvidia-a100-sm80" or "nvidia-h100-sm90", to compile for them on a machine that has
/// neither.
std::optional<Chip> known_gpu(std::string_view soc_version);

}  // namespace aoe::target
