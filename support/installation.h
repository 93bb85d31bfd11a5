// Finding the files that ship with AOE, wherever it was built, installed or moved to.
#pragma once

#include <filesystem>
#include <vector>

namespace aoe::support {

/// Looks for `relative` in this program's or library's own folder, and then in its parents. Empty
/// if it is not found. Data files are under `share/aoe`, in a build folder too.
std::filesystem::path find_shipped(const std::filesystem::path& relative);

/// Where pip puts packages: beside AOE's own, in its prefix, or in a checkout's virtual
/// environment.
std::vector<std::filesystem::path> python_package_folders();

}  // namespace aoe::support
