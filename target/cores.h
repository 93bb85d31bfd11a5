// How many cores this process may use.
#pragma once

#include <filesystem>
#include <optional>

namespace aoe::target {

/// The number of cores that the job's affinity mask, its cgroup quota and its Slurm allocation all
/// allow. At least 1.
int usable_cores();

/// The tightest CPU quota on this process's cgroup and its ancestors, in cores, under cgroup v1 or
/// v2. `root` is the folder that holds `proc` and `sys`.
std::optional<double> cgroup_quota(const std::filesystem::path& root = "/");

}  // namespace aoe::target
