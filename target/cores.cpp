#include "target/cores.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

#include "target/affinity.h"
#include "target/slurm.h"

namespace aoe::target {
namespace {

namespace fs = std::filesystem;

/// No limit reads "max" in v2 and -1 in v1.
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
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, group)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    const fs::path mount = root / "sys/fs/cgroup" / controllers;
    // A container may see its own group mounted as the root, which the walk up reaches too.
    for (fs::path folder = fs::path(group).relative_path();; folder = folder.parent_path()) {
      if (const auto quota = quota_in(mount / folder)) {
        tightest = std::min(*quota, tightest.value_or(*quota));
      }
      if (folder.empty()) break;
    }
  }
  return tightest;
}

int usable_cores() {
  const int allowed = job_cores().count();
  const double cores = std::min(allowed, slurm_cores().value_or(allowed));
  return std::max(1, static_cast<int>(std::min(cores, std::ceil(cgroup_quota().value_or(cores)))));
}

}  // namespace aoe::target
