// The limits that Linux's control groups, of version 1 or 2, set on this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace aoe::target {

// Each is the tightest on the process's group and its ancestors. `root` is the folder that holds
// `proc` and `sys`.

/// In CPUs.
std::optional<double> cgroup_quota(const std::filesystem::path& root = "/");
/// In bytes. Version 1 gives a huge number where there is no limit.
std::optional<std::int64_t> cgroup_memory(const std::filesystem::path& root = "/");

}  // namespace aoe::target
