// The state that all the jobs of one run share.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "bank/bank.h"
#include "bank/snapshot.h"
#include "tuner/options.h"
#include "tuner/race/racer.h"
#include "tuner/report/job_report.h"

namespace aoe::tuner {

struct TuneContext {
  const LoopOptions& options;
  const Observer& observer;
  bank::Snapshot snapshot;  ///< The bank as it was when the run began.
  std::filesystem::path bank_folder;
  bool repeat = false;  ///< Search the problems that the bank holds as tuned, too.
  int compile_jobs = 1;
  std::string framework_release;  ///< A verdict against another release is in doubt.

  // The loop opens these two only if it has work for them.
  std::optional<bank::Bank> bank;
  std::unique_ptr<Racer> racer;

  bank::Batch uncommitted;  ///< The loop commits it.
  TimeSpent spent;
  int busy_finals = 0;
  bool last_race_was_busy = false;
  std::set<std::string> warned_about;

  /// False if the run only times the defaults.
  [[nodiscard]] bool tuning() const { return options.tuning; }
  /// The first message on a topic is a warning, and later ones are debug messages.
  void warn_once(const std::string& topic, const std::string& message) {
    observer.log(warned_about.insert(topic).second ? Level::Warning : Level::Debug, message);
  }
};

/// Adds the seconds of its lifetime to a total.
class ScopedTimer {
 public:
  ScopedTimer(const TuneContext& context, double& total_s)
      : clock_(context.options.clock), total_s_(&total_s) {}
  ScopedTimer(const ScopedTimer&) = delete;
  ScopedTimer& operator=(const ScopedTimer&) = delete;
  ~ScopedTimer() { *total_s_ += elapsed_s(); }

  [[nodiscard]] double elapsed_s() const { return clock_() - start_s_; }

 private:
  support::Clock clock_;
  double* total_s_;
  double start_s_ = clock_();
};

}  // namespace aoe::tuner
