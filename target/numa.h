// Which NUMA nodes a job's cores lie on, and how to spread memory over them.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <vector>

#include "target/affinity.h"

namespace aoe::target {

/// By NUMA node, how many physical cores `cpus` has there, on a machine whose `sys` is under
/// `root`.
std::map<int, int> cores_by_node(const CoreSet& cpus, const std::filesystem::path& root);

/// The nodes that `threads` threads must run on together. Empty if one node has enough cores.
std::vector<int> nodes_for(const std::map<int, int>& cores, int threads);

/// Has Linux take the untouched pages of a page-aligned block from `nodes` in turn. Returns false
/// if it refuses, or if the user has chosen a memory policy, as with `numactl`.
bool interleave(void* block, std::size_t bytes, const std::vector<int>& nodes);

}  // namespace aoe::target
