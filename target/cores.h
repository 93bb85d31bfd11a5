// How many cores this process may use.
#pragma once

#include <filesystem>

#include "target/affinity.h"

namespace aoe::target {

/// The number of logical CPUs that the job's affinity mask, its cgroup quota and its Slurm
/// allocation all allow. At least 1.
int usable_cores();

/// The threads that kernels get unless the user gives a number: `usable_cores`, but only one for
/// each physical core, as SMT siblings share their multiply-add units.
int default_threads();

/// The first of `cpus` on each physical core.
CoreSet one_per_physical_core(const CoreSet& cpus);
/// The same for a machine whose `sys` is under `root`.
CoreSet one_per_physical_core(const CoreSet& cpus, const std::filesystem::path& root);

}  // namespace aoe::target
