#include "tuner/measure/contention.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <string>
#include <utility>

#include "target/cores.h"

namespace aoe::tuner {
namespace {

ThreadWaits thread_waits(int process) {
  const std::string threads = "/proc/" + std::to_string(process) + "/task";
  ThreadWaits waits;
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator(threads, ignored)) {
    double running_ns = 0;
    double waiting_ns = 0;
    std::ifstream(thread.path() / "schedstat") >> running_ns >> waiting_ns;
    waits[thread.path().filename().string()] = waiting_ns * 1e-9;
  }
  return waits;
}

/// The clock ticks that `cores` have spent idle, and in all.
std::pair<double, double> core_ticks(const target::CoreSet& cores) {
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
    if (!cores.contains(core)) continue;
    ticks.first += spent[3] + spent[4];
    ticks.second += std::accumulate(spent.begin(), spent.end(), 0.0);
  }
  return ticks;
}

void pin_to_core(void* places, int slot) {
  for (int core = 0; core < target::CoreSet::kCapacity; ++core) {
    if (!static_cast<const target::CoreSet*>(places)->contains(core) || slot-- > 0) continue;
    target::CoreSet one;
    one.add(core);
    one.apply();
    return;
  }
}

}  // namespace

double longest_waits_s(const ThreadWaits& before, const ThreadWaits& after) {
  double longest = 0;
  double second = 0;
  for (const auto& [thread, total_s] : after) {
    const auto earlier = before.find(thread);
    const double waited_s = total_s - (earlier == before.end() ? 0 : earlier->second);
    second = std::max(second, std::min(longest, waited_s));
    longest = std::max(longest, waited_s);
  }
  return longest + second;
}

ContentionMeter::ContentionMeter(int process) : process_(process), waits_(thread_waits(process)) {}

double ContentionMeter::contention() const {
  return longest_waits_s(waits_, thread_waits(process_)) / (support::now_s() - start_s_);
}

CoreLoad sample_core_load() {
  const target::CoreSet allowed = target::CoreSet::of_thread();
  const auto [idle_before, all_before] = core_ticks(allowed);
  ::usleep(100'000);
  const auto [idle, all] = core_ticks(allowed);
  const int cores = allowed.count();
  return {cores, all > all_before ? cores * (1 - (idle - idle_before) / (all - all_before)) : 0};
}

ThreadPinning::ThreadPinning(runtime::Threading threading) {
  // Only OpenMP gives a slot the same thread every time, and only it waits for every thread.
  if (threading.pool != runtime::Pool::OpenMp) return;
  const target::CoreSet allowed = target::CoreSet::of_thread();
  target::CoreSet places =
      allowed.count() == threading.threads ? allowed : target::one_per_physical_core(allowed);
  if (places.count() != threading.threads) return;
  allowed_ = allowed;
  runtime::run_team(threading, pin_to_core, &places);
}

ThreadPinning::~ThreadPinning() {
  if (allowed_) allowed_->apply();
}

}  // namespace aoe::tuner
