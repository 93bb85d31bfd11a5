#include "target/cores.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

#include "support/environment.h"
#include "support/text.h"
#include "target/affinity.h"

namespace aoe::target {
namespace {

namespace fs = std::filesystem;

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

/// The cores that Slurm gave this task. Not every site enforces that with a mask or a cgroup. The
/// variables are Slurm's and not the user's, so an invalid value counts as unset.
std::optional<int> slurm_cores() {
  for (const char* name : {"SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"}) {
    const auto cores = support::parse_integer<int>(support::read_variable(name));
    if (cores > 0) return cores;
  }
  return std::nullopt;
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
    // A container may see its own group mounted as the root, which this walk through the parents
    // reaches too.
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
