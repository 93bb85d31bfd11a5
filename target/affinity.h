// Which cores the job was given, even after OpenMP has bound this thread to one of them.
#pragma once

#include <sched.h>

#include <array>
#include <optional>
#include <string>
#include <utility>

namespace aoe::target {

/// An affinity mask.
class CoreSet {
 public:
  static constexpr int kCapacity = 16 * CPU_SETSIZE;

  /// The mask of the thread with that id, or of the calling thread for 0. Empty if it cannot be
  /// read.
  static CoreSet of_thread(int id = 0);

  void add(int core);
  void add(const CoreSet& other);
  [[nodiscard]] bool contains(int core) const;
  [[nodiscard]] int count() const;
  /// Sets the calling thread's mask. This is one system call, so it is safe after `vfork`.
  void apply() const;
  bool operator==(const CoreSet& other) const;

 private:
  std::array<cpu_set_t, kCapacity / CPU_SETSIZE> mask_{};
};

/// The calling thread's mask. Under OMP_PROC_BIND, OMP_PLACES, GOMP_CPU_AFFINITY or KMP_AFFINITY,
/// loading OpenMP narrows that to one place, and child processes inherit it: in that case this
/// returns the mask from before OpenMP's binding.
CoreSet job_cores();

/// The name and value of a variable that tells child processes what `job_cores` is here. Nothing
/// if OpenMP is not asked to bind threads.
std::optional<std::pair<std::string, std::string>> job_cores_variable();

}  // namespace aoe::target
