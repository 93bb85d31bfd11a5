// What Slurm tells a process about the job that it runs in.
#pragma once

#include <optional>

namespace aoe::target {

// These variables are Slurm's and not the user's, so a value that makes no sense counts as unset.

/// The cores that this task was given. Not every site enforces that with a mask or a cgroup.
std::optional<int> slurm_cores();

}  // namespace aoe::target
