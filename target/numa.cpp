#include "target/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <system_error>

#include "support/text.h"
#include "target/cores.h"

namespace aoe::target {
namespace {

/// The numbers of a folder's entries that are named like "node3".
std::vector<int> numbered_entries(const std::filesystem::path& folder, std::string_view prefix) {
  std::vector<int> numbers;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    if (const auto number = support::parse_integer<int>(name.substr(prefix.size())))
      numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace

std::map<int, int> cores_by_node(const CoreSet& cpus, const std::filesystem::path& root) {
  const std::filesystem::path folder = root / "sys/devices/system/node";
  const CoreSet physical = one_per_physical_core(cpus, root);
  std::map<int, int> cores;
  for (const int node : numbered_entries(folder, "node")) {
    for (const int cpu : numbered_entries(folder / ("node" + std::to_string(node)), "cpu")) {
      if (physical.contains(cpu)) ++cores[node];
    }
  }
  return cores;
}

std::vector<int> nodes_for(const std::map<int, int>& cores, int threads) {
  if (cores.size() < 2) return {};
  std::vector<int> nodes;
  for (const auto& [node, count] : cores) {
    if (count >= threads) return {};
    nodes.push_back(node);
  }
  return nodes;
}

bool interleave(void* block, std::size_t bytes, const std::vector<int>& nodes) {
  constexpr int kWordBits = 64;
  int policy = MPOL_DEFAULT;
  if (nodes.empty() || ::syscall(SYS_get_mempolicy, &policy, nullptr, 0L, nullptr, 0L) != 0 ||
      policy != MPOL_DEFAULT) {
    return false;
  }
  std::vector<std::uint64_t> mask(std::ranges::max(nodes) / kWordBits + 1);
  for (const int node : nodes) mask[node / kWordBits] |= std::uint64_t{1} << (node % kWordBits);
  // Linux reads one bit fewer than it is told.
  const std::size_t bits = mask.size() * kWordBits + 1;
  return ::syscall(SYS_mbind, block, bytes, long{MPOL_INTERLEAVE}, mask.data(), bits, 0L) == 0;
}

}  // namespace aoe::target
