#include "tuner/loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

namespace aoe::tuner {
namespace {

using Hints = std::vector<std::string>;

/// The survey's share of the budget. After it, an unreached problem competes by priority.
constexpr double kSurveyShare = 0.9;
/// Reserved from the budget for exiting: a fixed time, and a time for each row of the report.
constexpr double kExitS = 0.08;
constexpr double kReportRowS = 30e-6;
/// This many problems are looked up in the bank however short the budget is.
constexpr std::size_t kAlwaysLookedUp = 256;
/// The time for storing what was found, after an interruption.
constexpr double kGraceS = 2;

/// The limits on a group of the survey. Its references are all in memory at once.
constexpr std::size_t kGroupJobsPerCompiler = 16;
constexpr std::int64_t kGroupBytes = 192 << 20;

/// A bug in a problem's generator fails that job, and not the run.
template <class Step>
void catch_bugs(Job& job, const Step& step) {
  try {
    step();
  } catch (const std::invalid_argument&) {
    throw;
  } catch (const std::logic_error& error) {
    job.give_up(Status::Failed, fmt::format("internal error: {}", error.what()));
  }
}

/// A first batch also pays for the reference, the finals and the race, which each take many calls.
double least_batch_s(const Job& job) {
  const SearchProgress progress = job.progress();
  return 2 * progress.trial_cost_s + (job.reached() ? 0 : 15 * progress.best_s);
}

double step_share_s(const Job& job) {
  const SearchProgress progress = job.progress();
  return progress.calls * progress.best_s;
}

}  // namespace

Loop::Loop(std::span<Problem* const> problems, TuneContext& context, LoopHooks hooks)
    : context_(&context),
      options_(&context.options),
      hooks_(std::move(hooks)),
      budget_s_(options_->time_budget_s.value_or(kLongestRunS / kOverrun) - kExitS -
                kReportRowS * static_cast<double>(problems.size())),
      end_(options_->deadline(budget_s_)),
      cutoff_(options_->deadline(budget_s_ * kOverrun)) {
  for (Problem* problem : problems) {
    // Looking up thousands of problems takes seconds. Once time is up, the rest count as untuned.
    const bool late = jobs_.size() >= kAlwaysLookedUp && cutoff_.passed();
    Job& job = jobs_.emplace_back(*problem, context);
    if (!late) job.look_up();
    survey_order_.push_back(&job);
  }
  std::ranges::stable_sort(survey_order_, std::greater{},
                           [](const Job* job) { return first_gain_s(job->progress()); });
  to_search_ = static_cast<std::size_t>(std::ranges::count_if(jobs_, &Job::searching));
}

void Loop::run() {
  const bool racing = std::ranges::any_of(jobs_, [](const Job& job) {
    return job.needs_race() || (job.searching() && job.info().origin);
  });
  if (to_search_ == 0 && !racing) return notify_of_first_records();

  if (racing && !context_->racer && hooks_.start_racer && !hooks_.free_device &&
      budget_s_ > kLeastBudgetToRaceS) {
    context_->racer = hooks_.start_racer();
  }
  prepare();
  build_while_racer_loads();
  survey(survey_order_, options_->deadline(budget_s_ * kSurveyShare));
  if (hooks_.after_survey) hooks_.after_survey(estimate(), search_end());
  search();
  if (hold_pending_finals()) search();
  close();
}

void Loop::run_briefly(const std::function<bool(const Problem&)>& urgent, double usual_s,
                       bool with_search) {
  if (to_search_ > 0 && !end_.passed()) {
    prepare();
    brief_ = true;
    std::vector<Job*> first;
    std::vector<Job*> others;
    for (Job* job : survey_order_) (urgent(job->problem()) ? first : others).push_back(job);
    survey(first, end_);
    end_.at_s = std::min(end_.at_s, options_->started_s + usual_s);
    survey(others, end_);
    if (with_search) search();
  }
  close();
}

void Loop::leave_untuned(const std::string& reason) {
  for (Job& job : jobs_) {
    if (job.searching()) job.give_up(Status::Unreached, reason);
  }
}

void Loop::prepare() {
  if (to_search_ > 0 && hooks_.before_trials) {
    const ScopedTimer timer(*context_, context_->spent.compile_s);
    hooks_.before_trials(cutoff_);
  }
  if (context_->tuning()) context_->bank.emplace(context_->bank_folder);
}

/// Loading PyTorch occupies a core for seconds, which would spoil timings. So we compile meanwhile.
void Loop::build_while_racer_loads() {
  Racer* const racer = context_->racer.get();
  if (racer == nullptr) return;
  const Deadline wait = end_.within(std::min(30.0, budget_s_ / 3));
  bool first = true;
  for (std::span<Job* const> rest = survey_order_; !rest.empty(); first = false) {
    if (racer->ready(end_.within(0)) || !racer->unusable().empty() || wait.passed()) break;
    const std::vector<Job*> group = next_group(rest);
    for (Job* job : group) {
      if (first && job->searching()) job->problem().prefetch(cutoff_);
    }
    build_first_batches(group);
  }
  const ScopedTimer timer(*context_, context_->spent.race_s);
  racer->ready(to_search_ > 0 ? wait : end_);
}

std::vector<Job*> Loop::next_group(std::span<Job* const>& rest) const {
  // What has been built is wasted if the run ends before it is measured, so groups shrink with the
  // time that is left.
  const double left_s = search_end().left_s();
  const bool can_race = context_->racer && context_->racer->unusable().empty();
  const auto most_jobs = kGroupJobsPerCompiler * static_cast<std::size_t>(context_->compile_jobs);
  std::vector<Job*> group;
  std::int64_t bytes = 0;
  double cost_s = 0;
  for (; !rest.empty() && group.size() < most_jobs; rest = rest.subspan(1)) {
    Job& job = *rest.front();
    const bool has_work = job.searching() ? !job.reached() && least_batch_s(job) < left_s
                                          : can_race && job.needs_race() && left_s > 0;
    if (!has_work) continue;
    bytes += job.info().bytes;
    cost_s += least_batch_s(job);
    if (!group.empty() && (bytes > kGroupBytes || cost_s > left_s ||
                           !group.front()->problem().builds_for(job.problem()))) {
      break;
    }
    group.push_back(&job);
  }
  return group;
}

void Loop::build_first_batches(std::span<Job* const> group) {
  if (group.empty()) return;
  show("compiling", *group.front());
  for (Job* job : group) {
    // Where there is no race, a problem without a record runs with its neighbour's tiling, or else
    // with the default. A record helps only if it is the best of those, or better.
    const bool more = brief_ || (!job->info().origin && job->info().heavy && job->has_neighbour());
    catch_bugs(*job, [&] { job->propose(more ? 2 : 0, more ? hints_for(*job) : Hints{}); });
  }
  catch_bugs(*group.front(), [&] { Job::build(group, cutoff_); });
}

void Loop::survey(std::span<Job* const> jobs, const Deadline& end) {
  while (!jobs.empty() && !end.passed()) {
    std::vector<Job*> group = next_group(jobs);
    // The references are computed while the group compiles, and its first trial waits for them. So
    // the jobs that only need a race come last.
    std::ranges::stable_partition(group, &Job::searching);
    for (Job* job : group) {
      if (job->searching()) job->problem().prefetch(cutoff_);
    }
    build_first_batches(group);
    for (Job* job : group) {
      if (search_end().passed()) break;
      if (job->searching()) {
        show("tuning", *job);
        measure_batch(*job);
      } else {
        race_if_ready(*job, end_.within(0));
      }
      if (options_->clock() >= next_commit_s_) commit_entries();
    }
    commit_entries();
  }
}

void Loop::commit_entries() {
  if (context_->uncommitted.empty()) return;
  const ScopedTimer timer(*context_, context_->spent.bank_s);
  context_->bank.value().store(context_->uncommitted);
  // This keeps commits to about a thirtieth of the time.
  next_commit_s_ = options_->clock() + 30 * timer.elapsed_s();
}

void Loop::search() {
  for (;;) {
    notify_of_first_records();
    const double left_s = search_end().left_s();
    Job* next = nullptr;
    double highest = -1;
    for (Job& job : jobs_) {
      if (!job.searching() || least_batch_s(job) >= left_s) continue;
      if (const double worth = priority(job.progress()); worth > highest) {
        highest = worth;
        next = &job;
      }
    }
    if (next == nullptr) return;
    run_batch(*next);
  }
}

bool Loop::hold_pending_finals() {
  constexpr double kWorthwhileShare = 0.05;
  double reserved_s = 0;
  for (const Job& job : jobs_) reserved_s += job.closing_cost_s();
  if (reserved_s < kWorthwhileShare * budget_s_ || std::ranges::none_of(jobs_, &Job::searching))
    return false;
  for (Job* job : costliest_first()) {
    if (options_->interrupted() || end_.passed()) return false;
    commit_and_race(*job, cutoff_, end_.within(0));
  }
  commit_entries();
  return true;
}

void Loop::commit_and_race(Job& job, const Deadline& finals, const Deadline& racer_ready) {
  if (job.reached()) show("finals", job);
  catch_bugs(job, [&] { job.commit(finals); });
  if (!cutoff_.passed()) race_if_ready(job, racer_ready);
  if (options_->clock() >= next_commit_s_) commit_entries();
}

std::vector<Job*> Loop::costliest_first() {
  std::vector<Job*> order;
  for (Job& job : jobs_) order.push_back(&job);
  std::ranges::stable_sort(order, std::greater{},
                           [](const Job* job) { return step_share_s(*job); });
  return order;
}

void Loop::close() {
  Deadline deadline = cutoff_;
  if (options_->interrupted()) {
    deadline = {options_->clock() + kGraceS, &options_->interruption->abandon, options_->clock};
  }
  const std::vector<Job*> order = costliest_first();
  for (Job* job : order) {
    job->stop(options_->interrupted() ? Stop::Interrupted : Stop::Budget);
    commit_and_race(*job, deadline, cutoff_.within(120));
  }
  if (hooks_.free_device) race_on_freed_device(order);
  const double reserved_s = hooks_.reserved_s ? hooks_.reserved_s(estimate()) : 0;
  // Doubtful verdicts are raced again only if the racer is running anyway, because a run that has
  // nothing else to do must end at once.
  for (Job* job : order) {
    if (!job->verdict_in_doubt() || !job->info().origin || end_.left_s() <= reserved_s) continue;
    if (!context_->racer || !context_->racer->ready(end_.within(0))) break;
    show("racing", *job);
    catch_bugs(*job, [&] { job->race(true, cutoff_); });
  }
  commit_entries();
  warn_of_missing_verdicts();
}

void Loop::run_batch(Job& job) {
  show("tuning", job);
  catch_bugs(job, [&] {
    // The reference is computed while the batch compiles. Nothing is timed until both are done.
    job.problem().begin_setup(Problem::Purpose::Trials, cutoff_);
    job.propose(batch_size(job), hints_for(job));
    Job::build(std::array{&job}, cutoff_);
  });
  measure_batch(job);
  commit_entries();
}

void Loop::measure_batch(Job& job) {
  if (job.searching()) catch_bugs(job, [&] { job.measure(search_end(), cutoff_); });
  if (job.searching() && job.reached()) {
    if (!context_->tuning()) job.stop(Stop::MaxTrials);
    if (const auto why = reason_to_stop(job.progress(), step_s(), options_->max_trials)) {
      job.stop(*why);
    }
  }
  if (options_->interrupted() || (job.searching() && !job.commit_is_due())) return;
  catch_bugs(job, [&] { job.commit(cutoff_); });
  // The framework's time is needed early, for priorities. After that, only the last winner is
  // raced.
  if (!job.searching() || !job.progress().framework_s) race_if_ready(job, end_.within(0));
}

void Loop::race_if_ready(Job& job, const Deadline& wait) {
  if (!job.needs_race() || !context_->racer || !context_->racer->ready(wait)) return;
  show("racing", job);
  catch_bugs(job, [&] { job.race(false, cutoff_); });
}

void Loop::race_on_freed_device(std::span<Job* const> jobs) {
  if (cutoff_.left_s() < kLeastBudgetToRaceS || cutoff_.passed()) return;
  if (std::ranges::none_of(jobs, &Job::needs_race)) return;
  commit_entries();
  hooks_.free_device();
  context_->racer = hooks_.start_racer();
  for (Job* job : jobs) {
    if (!cutoff_.passed()) race_if_ready(*job, cutoff_.within(120));
  }
}

void Loop::notify_of_first_records() {
  const auto lacks_record = [](const Job& job) { return job.searching() && !job.reached(); };
  if (!hooks_.after_first_records || options_->interrupted()) return;
  if (std::ranges::any_of(jobs_, lacks_record)) return;
  std::exchange(hooks_.after_first_records, {})(search_end().left_s());
}

void Loop::warn_of_missing_verdicts() const {
  const auto missing = std::ranges::count_if(jobs_, &Job::needs_race);
  if (missing == 0 || options_->interrupted()) return;
  const std::string unusable = context_->racer ? context_->racer->unusable() : "";
  context_->observer.log(
      Level::Warning,
      fmt::format(
          "{} subgraphs were not raced against PyTorch, as {}. Eager mode uses a kernel only "
          "once it has won. Run aoe again {}to race them; their tuning is kept.",
          missing, unusable.empty() ? "the time budget ran out" : unusable,
          unusable.empty() ? "" : "with --python naming one that imports torch and aoe, "));
}

/// Enough to keep every compiler busy, and few enough for the strategy to learn between batches.
std::size_t Loop::batch_size(const Job& job) const {
  const double compilers = context_->compile_jobs;
  if (!job.reached()) return static_cast<std::size_t>(std::max(compilers, 2.0));
  const double affordable = search_end().left_s() / job.progress().trial_cost_s;
  return static_cast<std::size_t>(std::clamp(affordable, 1.0, std::max(2 * compilers, 8.0)));
}

/// The best tilings so far of the two most similar problems.
std::vector<std::string> Loop::hints_for(const Job& job) const {
  constexpr float kOtherVariantDistance = 0.5;
  const support::Key& key = job.info().key;
  const std::vector<float> sizes = support::log_sizes(key.sizes);
  std::multimap<float, const Job*> nearest;
  for (const Job& other : jobs_) {
    const support::Key& theirs = other.info().key;
    if (&other == &job || other.hint() == nullptr || theirs.family != key.family) continue;
    nearest.emplace(support::size_distance(sizes, support::log_sizes(theirs.sizes)) +
                        (theirs.variant == key.variant ? 0 : kOtherVariantDistance),
                    &other);
  }
  std::vector<std::string> hints;
  for (auto it = nearest.begin(); it != nearest.end() && hints.size() < 2; ++it) {
    const Job& other = *it->second;
    hints.push_back(search::format_tiling(other.problem().space(), other.hint()->tiling()));
  }
  return hints;
}

double Loop::step_s() const {
  double total = 0;
  for (const Job& job : jobs_) total += step_share_s(job);
  return total;
}

StepEstimate Loop::estimate() const {
  StepEstimate sums;
  for (const Job& job : jobs_) {
    const SearchProgress progress = job.progress();
    const double framework_s = progress.framework_s.value_or(2 * progress.best_s);
    sums.framework_s += job.info().calls * framework_s;
    sums.tuned_s += job.info().calls * std::min(progress.best_s, framework_s);
    sums.unreached += static_cast<std::size_t>(!job.reached() && !job.skipped());
  }
  return sums;
}

std::map<std::string, std::vector<std::string>> Loop::cache_runners_up(std::size_t count) const {
  std::map<std::string, std::vector<std::string>> tilings;
  for (const Job& job : jobs_) {
    for (const Candidate* one : job.runners_up(count)) {
      job.problem().cache(*one);
      tilings[job.info().key.text()].push_back(
          search::format_tiling(job.problem().space(), one->tiling()));
    }
  }
  return tilings;
}

support::Deadline Loop::search_end() const {
  Deadline end = end_;
  for (const Job& job : jobs_) end.at_s -= job.closing_cost_s();
  if (hooks_.reserved_s) end.at_s -= hooks_.reserved_s(estimate());
  return end;
}

void Loop::show(const char* activity, const Job& current) const {
  RunProgress progress{.elapsed_s = options_->clock() - options_->started_s,
                       .left_s = end_.left_s(),
                       .problems = to_search_,
                       .activity = fmt::format("{} {}", activity, current.info().description)};
  for (const Job& job : jobs_) {
    progress.reached += static_cast<std::size_t>(job.reached());
    progress.trials += job.progress().trials;
  }
  context_->observer.progress(progress);
}

bool Loop::skipped_any() const { return std::ranges::any_of(jobs_, &Job::skipped); }

std::vector<JobReport> Loop::reports() const {
  std::vector<JobReport> all;
  for (const Job& job : jobs_) all.push_back(job.report());
  std::ranges::stable_sort(all, std::greater{}, &JobReport::step_us);
  return all;
}

}  // namespace aoe::tuner
