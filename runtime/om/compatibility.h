// Whether this machine runs an .om file's code, decided before any of it is loaded.
#pragma once

#include <filesystem>
#include <optional>

#include "runtime/om/contents.h"

namespace aoe::runtime::om {

/// The chip that will run the file: the CPU, or the device of that number, which by default is
/// ASCEND_DEVICE_ID. Throws `std::invalid_argument` if it is missing, or of another kind.
target::Chip chip_to_run(const Contents& contents, const std::filesystem::path& path,
                         std::optional<int> device);

}  // namespace aoe::runtime::om
