#include "target/affinity.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <fstream>
#include <set>
#include <sstream>
#include <string_view>
#include <vector>

#include "support/environment.h"
#include "support/read_file.h"

namespace aoe::target {
namespace {

constexpr const char* kJobCoresVariable = "AOE_JOB_CORES";

std::string lower_case_variable(const char* name) {
  return boost::to_lower_copy(support::read_variable(name), std::locale::classic());
}

/// The file name prefixes of the OpenMP libraries that the environment tells to bind their threads.
std::vector<std::string_view> binding_libraries() {
  const std::string bind = lower_case_variable("OMP_PROC_BIND");
  if (bind != "false" &&
      !(bind + lower_case_variable("OMP_PLACES") + lower_case_variable("GOMP_CPU_AFFINITY"))
           .empty()) {
    return {"libgomp", "libomp", "libiomp"};
  }
  const std::string kmp = lower_case_variable("KMP_AFFINITY");
  if (kmp.empty() || kmp.find("none") != std::string::npos ||
      kmp.find("disabled") != std::string::npos) {
    return {};
  }
  return {"libomp", "libiomp"};
}

/// The paths of the `binding_libraries` that a process has loaded. Matched by prefix, as wheels
/// bundle renamed copies.
std::set<std::string> binding_libraries_in(int process) {
  const std::vector<std::string_view> names = binding_libraries();
  std::set<std::string> paths;
  std::ifstream mappings(fmt::format("/proc/{}/maps", process));
  for (std::string line; std::getline(mappings, line);) {
    const std::size_t slash = line.rfind('/');
    const auto is_named = [&](std::string_view name) {
      return std::string_view(line).substr(slash + 1).starts_with(name);
    };
    if (slash != std::string::npos && std::ranges::any_of(names, is_named)) {
      paths.insert(line.substr(line.find('/')));
    }
  }
  return paths;
}

int parent_of(int process) {
  const std::string status = support::read_file(fmt::format("/proc/{}/stat", process));
  char state = 0;
  int parent = 0;
  std::istringstream(status.substr(status.rfind(')') + 1)) >> state >> parent;
  return parent;
}

struct OpenMpPlaces {
  std::vector<CoreSet> places;
  int cores = 0;  ///< The number of cores in the mask that OpenMP started with.
};

OpenMpPlaces places_of(const std::string& path) {
  OpenMpPlaces found;
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return found;
  const auto cores = reinterpret_cast<int (*)()>(::dlsym(library, "omp_get_num_procs"));
  const auto places = reinterpret_cast<int (*)()>(::dlsym(library, "omp_get_num_places"));
  const auto size = reinterpret_cast<int (*)(int)>(::dlsym(library, "omp_get_place_num_procs"));
  const auto ids =
      reinterpret_cast<void (*)(int, int*)>(::dlsym(library, "omp_get_place_proc_ids"));
  if (cores != nullptr && places != nullptr && size != nullptr && ids != nullptr) {
    found.cores = cores();
    for (int place = 0; place < places(); ++place) {
      std::vector<int> members(static_cast<std::size_t>(size(place)));
      ids(place, members.data());
      CoreSet& set = found.places.emplace_back();
      for (const int core : members) set.add(core);
    }
  }
  ::dlclose(library);
  return found;
}

/// The mask that this process had before its own OpenMP bound the calling thread.
CoreSet before_own_binding(const CoreSet& now) {
  CoreSet before = now;
  for (const std::string& library : binding_libraries_in(::getpid())) {
    const auto [places, cores] = places_of(library);
    if (std::ranges::count(places, now) == 0) continue;
    for (const CoreSet& place : places) before.add(place);
    // A hand-written OMP_PLACES may omit cores, and OpenMP reports only the total. If adding the
    // parent's mask gives that total, it is the original mask.
    CoreSet with_parents = CoreSet::of_thread(::getppid());
    with_parents.add(before);
    if (with_parents.count() == cores) before = with_parents;
  }
  return before;
}

/// If `inherited` came from an ancestor that OpenMP had bound, returns that ancestor's original
/// mask. Linux keeps no record of it, so use AOE_JOB_CORES if the ancestor set that, and otherwise
/// the mask of the ancestor's parent.
CoreSet before_inherited_binding(CoreSet inherited) {
  bool bound = false;
  int ancestor = ::getppid();
  for (; ancestor > 0 && CoreSet::of_thread(ancestor) == inherited;
       ancestor = parent_of(ancestor)) {
    bound = bound || !binding_libraries_in(ancestor).empty();
  }
  if (!bound) return inherited;
  std::istringstream listed(lower_case_variable(kJobCoresVariable));
  for (int core = 0; listed >> core;) inherited.add(core);
  if (listed.str().empty() && ancestor > 0) inherited.add(CoreSet::of_thread(ancestor));
  return inherited;
}

}  // namespace

CoreSet CoreSet::of_thread(int id) {
  CoreSet set;
  ::sched_getaffinity(id, sizeof set.mask_, set.mask_.data());
  return set;
}

void CoreSet::add(int core) { CPU_SET_S(core, sizeof mask_, mask_.data()); }

void CoreSet::add(const CoreSet& other) {
  CPU_OR_S(sizeof mask_, mask_.data(), mask_.data(), other.mask_.data());
}

bool CoreSet::contains(int core) const { return CPU_ISSET_S(core, sizeof mask_, mask_.data()); }

int CoreSet::count() const { return CPU_COUNT_S(sizeof mask_, mask_.data()); }

void CoreSet::apply() const { ::sched_setaffinity(0, sizeof mask_, mask_.data()); }

bool CoreSet::operator==(const CoreSet& other) const {
  return CPU_EQUAL_S(sizeof mask_, mask_.data(), other.mask_.data());
}

CoreSet job_cores() {
  const CoreSet now = CoreSet::of_thread();
  if (binding_libraries().empty()) return now;
  // Cached, as this takes milliseconds and the answer changes only with the mask.
  static thread_local std::optional<std::pair<CoreSet, CoreSet>> known;
  if (!known || known->first != now) {
    known.emplace(now, before_inherited_binding(before_own_binding(now)));
  }
  return known->second;
}

std::optional<std::pair<std::string, std::string>> job_cores_variable() {
  if (binding_libraries().empty()) return std::nullopt;
  const CoreSet cores = job_cores();
  std::string listed;
  for (int core = 0; core < CoreSet::kCapacity; ++core) {
    if (cores.contains(core)) listed += fmt::format("{} ", core);
  }
  return std::pair{std::string(kJobCoresVariable), listed};
}

}  // namespace aoe::target
