// What all the jobs of one run share.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "bank/bank.h"
#include "bank/snapshot.h"
#include "compiler/kernels.h"
#include "compiler/toolchain/kernel_cache.h"
#include "compiler/toolchain/scratch_folder.h"
#include "tuner/bench.h"
#include "tuner/options.h"
#include "tuner/racer.h"
#include "tuner/report.h"

namespace aoe::tuner {

struct Workshop {
  const Options& options;
  const Observer& observer;
  kernels::Target target;
  std::string dumped_release;  ///< Of the PyTorch that made the dump.
  bank::Snapshot snapshot;     ///< The bank as the run found it.
  toolchain::Compiler compiler;
  toolchain::KernelCache cache;
  // The folder comes before the workers, so that they are gone when it is removed.
  toolchain::ScratchFolder scratch;
  Bench bench;
  /// These two are there only if the run has work for them.
  std::optional<bank::Bank> bank;
  std::optional<Racer> racer;

  std::shared_ptr<search::Experience> experience = std::make_shared<search::Experience>();
  std::filesystem::path incidents;  ///< Where failed candidates are kept.
  std::filesystem::path peak_library;
  double peak_flops_per_s = 0;  ///< 0 until measured.
  int busy_finals = 0;
  bool last_race_was_busy = false;
  Spent spent;
  std::set<std::string> warned_about;

  /// Measures the peak, and keeps the highest so far.
  void update_peak(const toolchain::Deadline& deadline);

  /// Later messages on one topic are for debugging only.
  void warn_once(const std::string& topic, const std::string& message);
};

/// Adds its own lifetime to an account of seconds.
class Charge {
 public:
  explicit Charge(double& account_s) : account_s_(&account_s) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { *account_s_ += elapsed_s(); }

  [[nodiscard]] double elapsed_s() const { return toolchain::now_s() - start_s_; }

 private:
  double* account_s_;
  double start_s_ = toolchain::now_s();
};

}  // namespace aoe::tuner
