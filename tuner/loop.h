// The tuning loop: it shares a time budget among problems, and stores their winners in the bank.
//
// A run has three phases:
//  1. The survey gives each problem's default a trial, a record and a verdict, starting with those
//     that have most to gain.
//  2. The search hands out batches of trials by priority (budget.h).
//  3. The close holds the last finals and races, in time that the other phases have set aside.
//
// To read on: problem.h is what the loop tunes, and job.h is the state of one problem's search.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tuner/job.h"

namespace aoe::tuner {

/// Work that is under way when the budget ends may overrun it by this factor. That leaves a margin
/// to the 10% that the manual allows.
inline constexpr double kOverrun = 1.05;
/// Under a shorter budget, the framework would not load in time to race.
inline constexpr double kLeastBudgetToRaceS = 1.5;

/// The sums of a step's problems, timed one by one or guessed. They only serve to plan the budget.
struct StepEstimate {
  double framework_s = 0;
  double tuned_s = 0;
  std::size_t unreached = 0;  ///< The problems whose kernels have not been built.
};

/// Each is optional.
struct LoopHooks {
  /// Called once, if a problem will need a race.
  std::function<std::unique_ptr<Racer>()> start_racer;
  /// Set if the device admits one process at a time. Races then wait until all else is measured,
  /// and this is called before the racer starts.
  std::function<void()> free_device;
  /// Called once, if a problem will need trials, before the bank is opened. It may throw.
  std::function<void(const support::Deadline&)> before_trials;
  /// The time to leave for what follows the run.
  std::function<double(const StepEstimate&)> reserved_s;
  /// Called once the survey is over, with the deadline of the search.
  std::function<void(const StepEstimate&, const support::Deadline&)> after_survey;
  /// Called once every problem has a record, with the seconds that the search has left.
  std::function<void(double left_s)> after_first_records;
};

class Loop {
 public:
  /// Looks the problems up in the bank. Pass the costliest first, in case time runs out.
  Loop(std::span<Problem* const> problems, TuneContext& context, LoopHooks hooks = {});

  /// Winners are stored as soon as they are found. A problem's failure is in its report.
  void run();
  /// A short run without races. The problems that `urgent` selects get a first record, and may take
  /// the whole budget. The other first records, and the search if any, end after `usual_s`.
  void run_briefly(const std::function<bool(const Problem&)>& urgent, double usual_s,
                   bool with_search);
  /// In place of a run: marks every problem that has no record as unreached.
  void leave_untuned(const std::string& reason);

  /// The number of problems that needed trials when the run began.
  [[nodiscard]] std::size_t to_search() const { return to_search_; }
  [[nodiscard]] bool skipped_any() const;
  [[nodiscard]] StepEstimate estimate() const;
  /// By key, for each problem that was searched: its default tiling, and then up to `count` that
  /// are nearly as fast as its winner. They are put into the problems' caches.
  [[nodiscard]] std::map<std::string, std::vector<std::string>> cache_runners_up(
      std::size_t count) const;
  /// Those that take most of a step's time come first.
  [[nodiscard]] std::vector<JobReport> reports() const;

 private:
  using Deadline = support::Deadline;

  void prepare();
  void build_while_racer_loads();
  /// Gives the jobs their first batches, a group at a time, until `end`.
  void survey(std::span<Job* const> jobs, const Deadline& end);
  void search();
  /// Holds the finals and races for which time is reserved, if that is much. They usually take
  /// less, so the search can go on. Returns whether it did.
  bool hold_pending_finals();
  void close();

  void run_batch(Job& job);
  void measure_batch(Job& job);
  void build_first_batches(std::span<Job* const> group);
  /// Takes jobs from the front of `rest`, and returns those among them that have work to do.
  std::vector<Job*> next_group(std::span<Job* const>& rest) const;
  std::vector<Job*> costliest_first();
  void commit_and_race(Job& job, const Deadline& finals, const Deadline& racer_ready);
  void commit_entries();
  void race_if_ready(Job& job, const Deadline& wait);
  void race_on_freed_device(std::span<Job* const> jobs);
  void notify_of_first_records();
  void warn_of_missing_verdicts() const;
  void show(const char* activity, const Job& current) const;

  [[nodiscard]] std::size_t batch_size(const Job& job) const;
  [[nodiscard]] std::vector<std::string> hints_for(const Job& job) const;
  [[nodiscard]] double step_s() const;
  /// The run's end, less the time that the last finals and races need, and what is reserved.
  [[nodiscard]] Deadline search_end() const;

  TuneContext* context_;
  const LoopOptions* options_;
  LoopHooks hooks_;
  double budget_s_;
  Deadline end_;     ///< When the run should be over.
  Deadline cutoff_;  ///< When whatever is still running is killed.
  std::deque<Job> jobs_;
  std::vector<Job*> survey_order_;
  std::size_t to_search_ = 0;
  bool brief_ = false;
  double next_commit_s_ = 0;  ///< Until then, the survey lets the bank's entries accumulate.
};

}  // namespace aoe::tuner
