// A run has three parts. The survey gives each subgraph a few trials, a record and a verdict,
// first those with most to gain. The search then hands out batches of trials by priority. The close
// holds the last finals and races, in time that was set aside for them all along.
//
// Once every subgraph of a training step has a record, a plain run pauses for a smaller run on the
// subgraphs that converting the model will need.
#include "tuner/tuner.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "compiler/plan/bank_location.h"
#include "compiler/plan/selection.h"
#include "graph/analysis/cost.h"
#include "tuner/incident.h"
#include "tuner/intake.h"
#include "tuner/job.h"

namespace aoe::tuner {
namespace {

using toolchain::Deadline;
using toolchain::now_s;

constexpr double kLongestRunS = 600;
/// Of the budget. Past this, a subgraph not yet reached competes for trials like any other.
constexpr double kSurveyShare = 0.7;
/// What is under way when the budget ends may run this far into its 10% of tolerance.
constexpr double kOverrun = 1.05;
/// Ending the workers and writing the report, which only a short budget notices.
constexpr double kExitS = 0.08;
/// Reporting one subgraph, which only thousands of them notice.
constexpr double kReportRowS = 30e-6;
/// PyTorch would not be loaded in time to race.
constexpr double kTooShortToRaceS = 1.5;
/// So many subgraphs are looked up in the bank under any budget.
constexpr std::size_t kAlwaysLookedUp = 256;
/// For keeping what was found, after an interruption.
constexpr double kGraceS = 2;
/// Of a plain run's budget, for the converted model's subgraphs.
constexpr double kInferenceShare = 0.15;
/// The same, while a convolution or matmul among them has no record of its sizes at all.
constexpr double kLargestInferenceShare = 0.35;

Surroundings surroundings_of(const dump::Workload& workload, const Options& options, int threads) {
  double step_bytes = 0;
  for (const dump::Task& task : workload.tasks) {
    step_bytes += task.calls * static_cast<double>(graph::buffer_bytes(task.subgraph));
  }
  return {{options.pool, threads},
          static_cast<std::int64_t>(std::min(step_bytes, 1e18)),
          workload.parameter_bytes,
          options.chip.gpu};
}

/// In doublings of a size.
double distance(const support::Key& a, const support::Key& b) {
  return support::size_distance(support::log_sizes(a.sizes), support::log_sizes(b.sizes)) +
         (a.variant == b.variant ? 0 : 0.5);
}

std::optional<std::string> too_large(const graph::Subgraph& subgraph, const Options& options) {
  const std::int64_t bytes = graph::buffer_bytes(subgraph);
  const double megabytes = static_cast<double>(bytes) / (1 << 20);
  if (options.max_device_bytes && bytes > *options.max_device_bytes) {
    return fmt::format("it needs {:.3f} MB, which is more than --max_device_memory", megabytes);
  }
  // Checking takes a second copy of the buffers, and the reference twice their size again.
  if (bytes > ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE) / 6) {
    return fmt::format("this machine has too little memory to check its {:.0f} MB", megabytes);
  }
  return std::nullopt;
}

class Run {
 public:
  Run(Workshop& workshop, const Intake& intake, bool repeat)
      : workshop_(workshop),
        options_(workshop.options),
        budget_s_(options_.time_budget_s.value_or(kLongestRunS / kOverrun) - kExitS -
                  kReportRowS * static_cast<double>(intake.tasks.size())),
        end_{options_.started_s + budget_s_,
             options_.interruption != nullptr ? &options_.interruption->stop : nullptr},
        cutoff_{options_.started_s + budget_s_ * kOverrun, end_.cancelled} {
    for (const dump::Task* task : intake.tasks) {
      // Looking thousands of subgraphs up in the bank takes seconds. The rest are only listed.
      const bool late = jobs_.size() >= kAlwaysLookedUp && cutoff_.passed();
      Job& job = jobs_.emplace_back(*task, workshop, repeat || late);
      survey_order_.push_back(&job);
      if (!job.searching()) continue;
      if (const auto reason = too_large(task->subgraph, options_)) {
        job.give_up(Status::Unreached, *reason);
      }
    }
    std::ranges::stable_sort(survey_order_, std::greater{},
                             [](const Job* job) { return first_gain_s(job->standing()); });
    to_search_ = static_cast<std::size_t>(std::ranges::count_if(jobs_, &Job::searching));
  }

  /// `pause` is called once every subgraph has a record, with the seconds that the search has left.
  void work(const bank::Location& location, std::function<void(double)> pause) {
    pause_ = std::move(pause);
    const bool racing = std::ranges::any_of(jobs_, [](const Job& job) {
      return job.wants_race() || (job.searching() && job.task().origin);
    });
    if (to_search_ == 0 && !racing) return pause_if_due();

    if (racing && budget_s_ > kTooShortToRaceS)
      workshop_.racer.emplace(options_.python, workshop_.target.chip, workshop_.target.threads);
    if (to_search_ > 0) workshop_.compiler.check();
    if (options_.mode != TuneMode::NoTune) workshop_.bank.emplace(location.folder);
    prepare();
    survey();
    search();
    close();
  }

  /// The smaller run. Contractions that have no record of their sizes come first, and may take the
  /// whole budget. Other first records, and then the search, end at `usual_end_s`.
  void work_briefly(const bank::Location& location, double usual_end_s, bool with_search) {
    if (to_search_ > 0 && !end_.passed()) {
      workshop_.compiler.check();
      workshop_.bank.emplace(location.folder);
      prepare();
      for (Job* job : contractions_without_records()) visit_if_affordable(*job);
      end_.at_s = std::min(end_.at_s, usual_end_s);
      for (Job* job : survey_order_) {
        if (!job->reached()) visit_if_affordable(*job);
      }
      if (with_search) search();
    }
    close();
  }

  /// Leaves every subgraph that has no record unreached.
  void leave_untuned(const std::string& reason) {
    for (Job& job : jobs_) {
      if (job.searching()) job.give_up(Status::Unreached, reason);
    }
  }

  /// The number of subgraphs that wanted trials when the run began.
  [[nodiscard]] std::size_t to_search() const { return to_search_; }
  [[nodiscard]] const std::deque<Job>& jobs() const { return jobs_; }
  [[nodiscard]] bool interrupted() const { return end_.cancelled != nullptr && *end_.cancelled; }

 private:
  /// Loading PyTorch takes a core for seconds. That would spoil timings, so we compile meanwhile.
  void prepare() {
    if (to_search_ > 0) {
      const Charge charge(workshop_.spent.compile_s);
      const std::string source = kernels::peak_kernel(workshop_.target).body;
      workshop_.peak_library =
          workshop_.compiler.build({&source, 1}, workshop_.scratch.path(), cutoff_).front().library;
    }
    const Deadline patience = end_.within(std::min(30.0, budget_s_ / 3));
    for (Job* job : survey_order_) {
      if (!racer_is_loading(end_.within(0)) || patience.passed()) break;
      if (!job->searching()) continue;
      show("compiling", *job);
      guarded(*job, [&] { job->stock(batch_size(*job), {}, cutoff_); });
    }
    const Charge charge(workshop_.spent.race_s);
    racer_is_loading(to_search_ > 0 ? patience : end_);
  }

  void survey() {
    const Deadline until{options_.started_s + budget_s_ * kSurveyShare, end_.cancelled};
    for (Job* job : survey_order_) {
      if (job->searching()) {
        if (!until.passed() && least_visit_s(*job) < search_end().left_s()) visit(*job);
      } else if (job->wants_race() && !end_.passed() && !search_end().passed()) {
        race(*job, end_.within(0));
      }
    }
  }

  void pause_if_due() {
    const auto waits = [](const Job& job) { return job.searching() && !job.reached(); };
    if (!pause_ || interrupted() || std::ranges::any_of(jobs_, waits)) return;
    std::exchange(pause_, {})(search_end().left_s());
  }

  /// One of each family and sizes, as its record then serves the other variants.
  [[nodiscard]] std::vector<Job*> contractions_without_records() const {
    const bank::AccuracyClasses accuracy_classes = plan::allowed_accuracy_classes(workshop_.target);
    std::set<std::pair<std::string, graph::Dims>> seen;
    std::vector<Job*> found;
    for (Job* job : survey_order_) {
      const graph::Node* heavy = graph::heavy_node(job->task().subgraph);
      if (heavy == nullptr || graph::kind_of(*heavy) != graph::OpKind::Contraction) continue;
      const std::vector<bank::Match> best =
          workshop_.snapshot.lookup(job->key(), accuracy_classes, 1);
      if (!best.empty() && best.front().source != bank::MatchKind::Nearest) continue;
      if (seen.emplace(job->key().family, job->key().sizes).second) found.push_back(job);
    }
    return found;
  }

  void visit_if_affordable(Job& job) {
    if (job.searching() && least_visit_s(job) < search_end().left_s()) visit(job);
  }

  void search() {
    for (;;) {
      pause_if_due();
      const double left_s = search_end().left_s();
      Job* next = nullptr;
      double highest = -1;
      for (Job& job : jobs_) {
        if (!job.searching() || least_visit_s(job) >= left_s) continue;
        if (const double worth = priority(job.standing()); worth > highest) {
          highest = worth;
          next = &job;
        }
      }
      if (next == nullptr) return;
      visit(*next);
    }
  }

  void close() {
    const bool cut_off = interrupted();
    const Deadline deadline =
        cut_off ? Deadline{now_s() + kGraceS, &options_.interruption->abandon} : cutoff_;
    std::vector<Job*> order;
    for (Job& job : jobs_) order.push_back(&job);
    std::ranges::stable_sort(order, std::greater{}, [](const Job* job) {
      return job->standing().calls * job->standing().best_s;
    });
    for (Job* job : order) {
      job->stop(interrupted() ? Stop::Interrupted : Stop::Budget);
      if (job->reached()) show("finals", *job);
      job->commit(deadline);
      if (!cutoff_.passed()) race(*job, cutoff_.within(120));
    }
    // No Python is started for these alone: a run with nothing else to do must end at once.
    for (Job* job : order) {
      if (!job->report().verdict_in_doubt || !job->task().origin || end_.passed()) continue;
      if (!workshop_.racer || !workshop_.racer->ready(end_.within(0))) break;
      show("racing", *job);
      guarded(*job, [&] { job->race_again(cutoff_); });
    }
    warn_of_missing_verdicts();
  }

  void visit(Job& job) {
    show("tuning", job);
    guarded(job, [&] {
      // The reference is computed while the batch compiles. Nothing is timed until both are done.
      workshop_.bench.select(job.task().subgraph, Bench::Purpose::Trials, cutoff_);
      job.stock(batch_size(job), hints_for(job), cutoff_);
      if (job.searching()) job.measure(search_end(), cutoff_);
    });
    if (job.searching() && job.reached()) {
      if (options_.mode == TuneMode::NoTune) job.stop(Stop::MaxTrials);
      if (const auto why = reason_to_stop(job.standing(), step_s(), options_.max_trials))
        job.stop(*why);
    }
    if (interrupted() || (job.searching() && !job.commit_is_due())) return;
    job.commit(cutoff_);
    // PyTorch's time is wanted early, to steer by. After that, only the last winner needs a
    // verdict.
    if (!job.searching() || !job.standing().framework_s) race(job, end_.within(0));
  }

  /// A fault of a generator costs one subgraph, not the run.
  template <class Step>
  static void guarded(Job& job, const Step& step) {
    try {
      step();
    } catch (const std::invalid_argument&) {
      throw;
    } catch (const std::logic_error& error) {
      job.give_up(Status::Failed, fmt::format("internal error: {}", error.what()));
    }
  }

  bool racer_is_loading(const Deadline& patience) {
    std::optional<Racer>& racer = workshop_.racer;
    return racer && !racer->ready(patience) && racer->unusable().empty();
  }

  void race(Job& job, const Deadline& patience) {
    if (!job.wants_race() || !workshop_.racer || !workshop_.racer->ready(patience)) return;
    show("racing", job);
    guarded(job, [&] { job.race(cutoff_); });
  }

  void warn_of_missing_verdicts() {
    const auto missing = std::ranges::count_if(jobs_, &Job::wants_race);
    if (missing == 0 || interrupted()) return;
    const std::string unusable = workshop_.racer ? workshop_.racer->unusable() : "";
    workshop_.observer.log(
        Level::Warning,
        fmt::format(
            "{} subgraphs were not raced against PyTorch, as {}. Eager mode uses a kernel only "
            "once it has won. Run aoe again {}to race them; their tuning is kept.",
            missing, unusable.empty() ? "the time budget ran out" : unusable,
            unusable.empty() ? "" : "with --python naming one that imports torch and aoe, "));
  }

  /// Enough to keep every compiler busy, and few enough for the strategy to learn between batches.
  [[nodiscard]] std::size_t batch_size(const Job& job) const {
    const double jobs = workshop_.compiler.jobs();
    const Standing standing = job.standing();
    if (!job.reached()) return static_cast<std::size_t>(std::max(jobs, 2.0));
    const double affordable = search_end().left_s() / standing.trial_cost_s;
    return static_cast<std::size_t>(std::clamp(affordable, 1.0, std::max(2 * jobs, 6.0)));
  }

  /// The winners so far of the two most similar subgraphs.
  [[nodiscard]] std::vector<std::string> hints_for(const Job& job) const {
    std::multimap<double, const Job*> nearest;
    for (const Job& other : jobs_) {
      if (&other != &job && !other.discovery().empty() && other.key().family == job.key().family) {
        nearest.emplace(distance(job.key(), other.key()), &other);
      }
    }
    std::vector<std::string> hints;
    for (auto it = nearest.begin(); it != nearest.end() && hints.size() < 2; ++it) {
      hints.push_back(it->second->discovery());
    }
    return hints;
  }

  /// A first visit includes the reference, the finals and the race, each of many calls' length.
  static double least_visit_s(const Job& job) {
    const Standing standing = job.standing();
    return 2 * standing.trial_cost_s + (job.reached() ? 0 : 15 * standing.best_s);
  }

  [[nodiscard]] double step_s() const {
    double total = 0;
    for (const Job& job : jobs_) total += job.standing().calls * job.standing().best_s;
    return total;
  }

  [[nodiscard]] Deadline search_end() const {
    Deadline end = end_;
    for (const Job& job : jobs_) end.at_s -= job.closing_cost_s();
    return end;
  }

  void show(const char* doing, const Job& current) const {
    Progress progress{.elapsed_s = now_s() - options_.started_s,
                      .left_s = end_.left_s(),
                      .subgraphs = to_search_,
                      .activity = fmt::format("{} {}", doing, current.report().description)};
    for (const Job& job : jobs_) {
      progress.reached += static_cast<std::size_t>(job.reached());
      progress.trials += job.report().trials;
    }
    workshop_.observer.progress(progress);
  }

  Workshop& workshop_;
  const Options& options_;
  double budget_s_;
  Deadline end_;     ///< When the run should be over.
  Deadline cutoff_;  ///< When whatever is still running is killed.
  std::deque<Job> jobs_;
  std::vector<Job*> survey_order_;
  std::size_t to_search_ = 0;
  std::function<void(double)> pause_;
};

/// Of the costliest only, as a source has tens of kilobytes and takes milliseconds to generate.
void add_sources(Report& report, const std::deque<Job>& jobs) {
  constexpr std::size_t kMostSources = 100;
  for (std::size_t i = 0; i < std::min(kMostSources, report.subgraphs.size()); ++i) {
    SubgraphReport& row = report.subgraphs[i];
    const auto is_its = [&](const Job& job) { return job.report().key == row.key; };
    row.source = std::ranges::find_if(jobs, is_its)->winning_source();
  }
}

Workshop open_workshop(const dump::Workload& workload, const kernels::Target& target,
                       const bank::Location& location, const Options& options,
                       const support::Environment& environment, const Observer& observer) {
  return {.options = options,
          .observer = observer,
          .target = target,
          .dumped_release = workload.framework,
          .snapshot = bank::Snapshot(location),
          .compiler = {environment, target.chip},
          .cache = {environment, target.chip},
          .bench = {options.worker, surroundings_of(workload, options, target.threads),
                    options.max_device_bytes},
          .incidents = incidents_folder(environment)};
}

std::vector<SubgraphReport> rows_of(const Run& run) {
  std::vector<SubgraphReport> rows;
  for (const Job& job : run.jobs()) rows.push_back(job.report());
  std::ranges::stable_sort(rows, std::greater{}, &SubgraphReport::step_us);
  return rows;
}

/// A plain run's share for the converted model, which ends within `left_s`. It has a worker of its
/// own, as a converted model has other threads than training. Nothing if there is no such model.
std::optional<InferenceReport> tune_inference_share(const dump::Workload& training,
                                                    bool training_searched, double left_s,
                                                    const bank::Location& location,
                                                    const Options& whole,
                                                    const support::Environment& environment,
                                                    const Observer& observer) {
  const double budget_s = whole.time_budget_s.value_or(kLongestRunS);
  Options options = whole;
  options.started_s = now_s();
  options.time_budget_s = std::min(kLargestInferenceShare * budget_s, left_s) / kOverrun;
  options.pool = runtime::Pool::Tbb;
  options.provisional = true;
  const Deadline end{options.started_s + *options.time_budget_s,
                     whole.interruption != nullptr ? &whole.interruption->stop : nullptr};
  const dump::Workload workload = dump::inference_workload(training, [&] { return end.passed(); });
  Intake intake;
  try {
    intake = take_in(workload, options, environment, {});
  } catch (const std::invalid_argument&) {
    return std::nullopt;  // There is no forward pass, or the filter names none of it.
  }
  const Observer relay{observer.log, [&](Progress progress) {
                         progress.elapsed_s = now_s() - whole.started_s;
                         progress.left_s = left_s - (now_s() - options.started_s);
                         progress.activity += ", for inference";
                         observer.progress(progress);
                       }};
  Workshop workshop = open_workshop(workload, intake.target, location, options, environment, relay);
  Run run(workshop, intake, environment.repeat_tune);
  // Repeating a finished run must end at once, even if its share did not reach everything.
  const auto was_tuned = [](const Job& job) { return job.report().status == Status::Skipped; };
  if (!training_searched && std::ranges::any_of(run.jobs(), was_tuned)) {
    run.leave_untuned("an earlier run has spent the share for inference");
  } else {
    // Without a budget, a search would delay the end of the run by minutes.
    run.work_briefly(location, options.started_s + kInferenceShare * budget_s,
                     whole.time_budget_s.has_value());
  }
  return InferenceReport{intake.target.threads, now_s() - options.started_s, rows_of(run)};
}

}  // namespace

Report tune(const dump::Workload& workload, const Options& options,
            const support::Environment& environment, const Observer& observer,
            const std::function<void()>& before_work) {
  const bank::Location location =
      plan::locate_bank(environment, bank::Purpose::Tuning, options.chip);
  const Intake intake = take_in(workload, options, environment, observer);
  if (before_work) before_work();
  const kernels::Target& target = intake.target;
  Workshop workshop = open_workshop(workload, target, location, options, environment, observer);
  for (const std::string& warning : workshop.snapshot.warnings()) {
    observer.log(Level::Warning, warning);
  }
  const int compile_jobs = workshop.compiler.jobs();
  if (environment.parallel_compiler > compile_jobs) {
    observer.log(Level::Warning, fmt::format("TE_PARALLEL_COMPILER={} is capped at {}, which is "
                                             "0.8 of the usable cores over the number of devices.",
                                             *environment.parallel_compiler, compile_jobs));
  }

  Run run(workshop, intake, environment.repeat_tune);
  std::optional<InferenceReport> inference;
  run.work(location, [&](double left_s) {
    if (!options.include_inference || options.mode == TuneMode::NoTune) return;
    inference = tune_inference_share(workload, run.to_search() > 0, left_s, location, options,
                                     environment, observer);
  });

  Report report{.soc_version = target.chip.soc_version,
                .bank = location.folder,
                .framework = workload.framework,
                .not_raced = workload.not_raced,
                .mode = workload.mode,
                .for_inference = workload.for_inference,
                .threads = target.threads,
                .compile_jobs = compile_jobs,
                .seconds = now_s() - options.started_s,
                .interrupted = run.interrupted(),
                .spent = workshop.spent,
                .subgraphs = rows_of(run),
                .untuned = intake.untuned,
                .problems = workload.problems,
                .inference = std::move(inference)};
  if (options.report_sources) add_sources(report, run.jobs());
  if (report.trials() > 0) report.compiler = workshop.compiler.identity();
  if (workshop.peak_flops_per_s > 0) report.peak_gflops = workshop.peak_flops_per_s / 1e9;
  return report;
}

}  // namespace aoe::tuner
