#include "target/memory.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>

#include "target/cgroup.h"

namespace aoe::target {
namespace {

/// The word after `label` in a file, or "".
std::string word_after(const std::filesystem::path& file, const char* label) {
  std::ifstream words(file);
  for (std::string word; words >> word;) {
    if (word == label && words >> word) return word;
  }
  return "";
}

/// The memory of the NUMA nodes that the process may allocate on, or 0 if Linux does not say.
std::int64_t allowed_nodes_memory(const std::filesystem::path& root) {
  std::int64_t total = 0;
  std::istringstream ranges(word_after(root / "proc/self/status", "Mems_allowed_list:"));
  for (std::string range; std::getline(ranges, range, ',');) {
    int first = 0;
    std::istringstream bounds(range);
    bounds >> first;
    int last = first;
    if (bounds.get() == '-') bounds >> last;
    for (int node = first; node <= last; ++node) {
      const auto file = root / fmt::format("sys/devices/system/node/node{}/meminfo", node);
      std::int64_t kib = 0;
      std::istringstream(word_after(file, "MemTotal:")) >> kib;
      total += kib << 10;
    }
  }
  return total;
}

}  // namespace

std::int64_t usable_memory(std::int64_t installed, const std::filesystem::path& root) {
  const std::int64_t on_nodes = allowed_nodes_memory(root);
  return std::min(
      {installed, on_nodes > 0 ? on_nodes : installed, cgroup_memory(root).value_or(installed)});
}

std::int64_t usable_memory() {
  static const std::int64_t bytes =
      usable_memory(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE), "/");
  return bytes;
}

}  // namespace aoe::target
