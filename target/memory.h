// How much memory this process may use.
#pragma once

#include <cstdint>
#include <filesystem>

namespace aoe::target {

/// The bytes that the machine, the job's cgroup and the NUMA nodes that its cpuset allows all have.
std::int64_t usable_memory();
/// The same for a machine with `installed` bytes, whose `proc` and `sys` are under `root`.
std::int64_t usable_memory(std::int64_t installed, const std::filesystem::path& root);

}  // namespace aoe::target
