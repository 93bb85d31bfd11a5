#include "target/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace aoe::target {
namespace {

namespace fs = std::filesystem;

/// The folders of the process's groups that may have that controller, and of their ancestors.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, group)) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    // A container may see its own group mounted as the root, which this walk through the parents
    // reaches too.
    for (fs::path folder = fs::path(group).relative_path();; folder = folder.parent_path()) {
      folders.push_back(root / "sys/fs/cgroup" / controllers / folder);
      if (folder.empty()) break;
    }
  }
  return folders;
}

/// The CPU quota of one cgroup. An unlimited one reads "max" in v2 and -1 in v1.
std::optional<double> quota_in(const fs::path& folder) {
  double quota = 0;
  double period = 0;
  if (std::ifstream v2(folder / "cpu.max"); v2) {
    v2 >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

}  // namespace

std::optional<double> cgroup_quota(const fs::path& root) {
  std::optional<double> tightest;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    if (const auto quota = quota_in(folder)) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

std::optional<std::int64_t> cgroup_memory(const fs::path& root) {
  std::optional<std::int64_t> tightest;
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    // Above `memory.high` a process is not killed, but it is slowed down until it shrinks.
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      std::int64_t bytes = 0;
      std::ifstream(folder / name) >> bytes;
      if (bytes > 0) tightest = std::min(bytes, tightest.value_or(bytes));
    }
  }
  return tightest;
}

}  // namespace aoe::target
