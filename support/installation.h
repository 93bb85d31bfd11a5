// Finding the files that ship with AOE, wherever it was built, installed or moved to.
#pragma once

#include <filesystem>

namespace aoe::support {

/// `relative`, under the nearest folder that has it, from this program's or library's own folder
/// upwards. Empty if there is none. Data is under `share/aoe`, in a build folder too.
std::filesystem::path find_shipped(const std::filesystem::path& relative);

}  // namespace aoe::support
