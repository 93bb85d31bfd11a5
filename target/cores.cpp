#include "target/cores.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "support/environment.h"
#include "support/text.h"
#include "target/cgroup.h"

namespace aoe::target {
namespace {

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

int usable_cores() {
  const int allowed = job_cores().count();
  const double cores = std::min(allowed, slurm_cores().value_or(allowed));
  return std::max(1, static_cast<int>(std::min(cores, std::ceil(cgroup_quota().value_or(cores)))));
}

int default_threads() {
  return std::max(1, std::min(usable_cores(), one_per_physical_core(job_cores()).count()));
}

CoreSet one_per_physical_core(const CoreSet& cpus, const std::filesystem::path& root) {
  CoreSet firsts;
  std::set<std::string> seen;
  for (int cpu = 0; cpu < CoreSet::kCapacity; ++cpu) {
    if (!cpus.contains(cpu)) continue;
    const auto folder = root / fmt::format("sys/devices/system/cpu/cpu{}/topology", cpu);
    std::string siblings;
    std::ifstream(folder / "thread_siblings_list") >> siblings;
    if (siblings.empty() || seen.insert(siblings).second) firsts.add(cpu);
  }
  return firsts;
}

CoreSet one_per_physical_core(const CoreSet& cpus) {
  // Cached, as it reads a file for each CPU.
  static thread_local std::optional<std::pair<CoreSet, CoreSet>> known;
  if (!known || known->first != cpus) known.emplace(cpus, one_per_physical_core(cpus, "/"));
  return known->second;
}

}  // namespace aoe::target
