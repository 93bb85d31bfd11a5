#include "tuner/measure/contention.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <string>
#include <utility>

namespace aoe::tuner {
namespace {

double waited_for_core_s(int process) {
  const std::string threads = "/proc/" + std::to_string(process) + "/task";
  double total_ns = 0;
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator(threads, ignored)) {
    double running_ns = 0;
    double waiting_ns = 0;
    std::ifstream(thread.path() / "schedstat") >> running_ns >> waiting_ns;
    total_ns += waiting_ns;
  }
  return total_ns * 1e-9;
}

/// The clock ticks that `cores` have spent idle, and in all.
std::pair<double, double> core_ticks(const cpu_set_t& cores) {
  std::pair<double, double> ticks;
  std::ifstream counters("/proc/stat");
  std::string line;
  std::getline(counters, line);  // Skip the first line, which sums all cores.
  while (std::getline(counters, line) && line.starts_with("cpu")) {
    std::istringstream fields(line.substr(3));
    int core = 0;
    std::array<double, 8> spent{};  // User, nice, system, idle, iowait, irq, softirq, steal.
    fields >> core;
    for (double& count : spent) fields >> count;
    if (!CPU_ISSET(core, &cores)) continue;
    ticks.first += spent[3] + spent[4];
    ticks.second += std::accumulate(spent.begin(), spent.end(), 0.0);
  }
  return ticks;
}

void pin_to_core(void* allowed, int slot) {
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, static_cast<cpu_set_t*>(allowed)) || slot-- > 0) continue;
    cpu_set_t one{};
    CPU_SET(core, &one);
    ::sched_setaffinity(0, sizeof one, &one);
    return;
  }
}

}  // namespace

ContentionMeter::ContentionMeter(int process)
    : process_(process), waited_s_(waited_for_core_s(process)) {}

double ContentionMeter::contention() const {
  return (waited_for_core_s(process_) - waited_s_) / (support::now_s() - start_s_);
}

CoreLoad sample_core_load() {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  const auto [idle_before, all_before] = core_ticks(allowed);
  ::usleep(100'000);
  const auto [idle, all] = core_ticks(allowed);
  const int cores = CPU_COUNT(&allowed);
  return {cores, all > all_before ? cores * (1 - (idle - idle_before) / (all - all_before)) : 0};
}

ThreadPinning::ThreadPinning(runtime::Threading threading) {
  // Only OpenMP gives a slot the same thread every time, and only it waits for every thread.
  cpu_set_t allowed{};
  if (threading.pool != runtime::Pool::OpenMp ||
      ::sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
      CPU_COUNT(&allowed) != threading.threads) {
    return;
  }
  allowed_ = allowed;
  runtime::run_team(threading, pin_to_core, &allowed);
}

ThreadPinning::~ThreadPinning() {
  if (allowed_) ::sched_setaffinity(0, sizeof *allowed_, &*allowed_);
}

}  // namespace aoe::tuner
