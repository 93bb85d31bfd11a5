#include "tuner/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

namespace aoe::tuner {
namespace {

constexpr std::int64_t kMostFailuresAtStart = 8;

}  // namespace

void Job::look_up() {
  skipped_ = !context_->repeat && records_.load_if_tuned();
  if (skipped_) {
    searching_ = false;
    race_.load_verdict();
  } else if (!info().unmeasurable.empty()) {
    give_up(Status::Unreached, info().unmeasurable);
  } else if (info().origin) {
    likely_speedup_ = race_.likely_speedup();
  }
}

SearchProgress Job::progress() const {
  const double roofline_s = roofline_s_.value_or(info().estimate_s);
  const std::optional<RaceReport>& raced = race_.result();
  return {.calls = info().calls * info().importance,
          .best_s = reached() ? candidates_.best_s() : 2 * info().estimate_s,
          .roofline_s = roofline_s,
          .framework_s = raced ? std::optional(raced->framework_us * 1e-6) : std::nullopt,
          .likely_speedup = likely_speedup_,
          .heavy = info().heavy,
          .trials = trials_.stats().count,
          .trials_since_gain = trials_.stats().since_gain,
          .trial_cost_s = trial_cost_s_};
}

std::string Job::strategy() const {
  return context_->options.strategy.empty() ? info().strategy : context_->options.strategy;
}

void Job::start_search() {
  const bool tuning = searching_ && context_->tuning();
  search::StrategyOptions options;
  if (tuning) options.extra_starts = records_.load_for_search();
  // A search that continues an earlier one must not repeat its proposals.
  options.seed = context_->options.seed + static_cast<std::uint64_t>(records_.earlier_trials());
  auto searcher = search::make_strategy(strategy(), problem_->space(), options);
  for (const auto& [tiling, outcome] : problem_->earlier_trials()) searcher->tell(tiling, outcome);
  candidates_.start(std::move(searcher));
  if (searching_) candidates_.add_default();
  records_.add_candidates(candidates_);
}

bool Job::has_neighbour() const {
  return !context_->snapshot.lookup(info().key, info().accuracy_classes, 1).empty();
}

void Job::propose(std::size_t count, const std::vector<std::string>& hints) {
  const ScopedTimer batch_timer(*context_, batch_s_);
  const ScopedTimer timer(*context_, context_->spent.search_s);
  if (!candidates_.started()) start_search();
  if (count == 0 || !searching_ || !context_->tuning()) return;
  const auto most = context_->options.max_trials;
  const auto end_at = [&](std::int64_t last) {
    count = static_cast<std::size_t>(std::clamp<std::int64_t>(last - trials_.stats().count, 1,
                                                              static_cast<std::int64_t>(count)));
  };
  if (most) end_at(*most);
  if (!reached()) end_at(kMostFailuresAtStart);
  if (!std::exchange(beyond_default_, true) && most != 1) {
    for (const search::Tiling& tiling : problem_->other_defaults()) candidates_.add(tiling);
  }
  if (!candidates_.propose(count, hints)) stop(Stop::Exhausted);
}

void Job::build(std::span<Job* const> jobs, const Deadline& deadline) {
  std::vector<std::pair<Job*, Candidate*>> unbuilt;
  std::vector<std::string> sources;
  for (Job* job : jobs) {
    for (Candidate* candidate : job->trials_.unbuilt()) {
      unbuilt.emplace_back(job, candidate);
      sources.push_back(candidate->source);
    }
  }
  if (sources.empty()) return;
  TuneContext& context = *jobs.front()->context_;
  const ScopedTimer timer(context, context.spent.compile_s);
  const std::vector<toolchain::Build> builds = jobs.front()->problem_->build(sources, deadline);
  const double each_s = timer.elapsed_s() / static_cast<double>(sources.size());
  for (std::size_t i = 0; i < builds.size(); ++i) {
    const auto [job, candidate] = unbuilt[i];
    job->trials_.set_build(*candidate, builds[i]);
    job->batch_s_ += each_s;
  }
}

void Job::measure(const Deadline& last_start, const Deadline& deadline) {
  const Measurement setup = [&] {
    const ScopedTimer timer(*context_, context_->spent.reference_s);
    problem_->begin_setup(Problem::Purpose::Trials, deadline);
    return problem_->finish_setup(deadline);
  }();
  if (setup.failure) give_up(Status::Failed, "there is no reference to check with: " + setup.error);
  if (!setup.ok()) return;

  const ScopedTimer timer(*context_, context_->spent.timing_s);
  const Candidate* anchor = finals_.times() ? records_.winners().front().candidate : nullptr;
  const auto measured = static_cast<double>(trials_.run(anchor, last_start, deadline));
  const double batch_s = std::exchange(batch_s_, 0) + timer.elapsed_s();
  if (measured > 0) trial_cost_s_ = (trial_cost_s_ + batch_s / measured) / 2;
  finals_.select_challengers(batch_s);
  roofline_s_ = problem_->roofline_s(candidates_.best_s(), deadline);

  const std::int64_t most =
      context_->tuning() ? context_->options.max_trials.value_or(kMostFailuresAtStart) : 1;
  if (!reached() && trials_.stats().count >= std::min(most, kMostFailuresAtStart)) {
    stop(Stop::Stalled);
  }
}

void Job::stop(Stop why) {
  if (!std::exchange(searching_, false)) return;
  if (reached()) {
    if (context_->tuning()) stop_ = why;
    unstored_ = finals_.times().has_value();
  } else if (why == Stop::Interrupted) {
    give_up(Status::Unreached, "the run was interrupted");
  } else if (why == Stop::Budget) {
    give_up(Status::Unreached, "the time budget ran out");
  } else {
    give_up(Status::Failed, "no candidate works. The last one: " + trials_.stats().last_error);
  }
}

void Job::give_up(Status status, const std::string& reason) {
  searching_ = false;
  if (!finals_.times()) {
    gave_up_ = {status, reason};
    return;
  }
  context_->observer.log(Level::Warning,
                         fmt::format("{} keeps its last record: {}", info().description, reason));
  finals_.cancel_pending();
}

void Job::commit(const Deadline& deadline) {
  if (!reached()) return;
  if (finals_.needed()) {
    const Measurement result = finals_.run(searching_, deadline);
    if (result.failure) give_up(Status::Failed, "its finals failed: " + result.error);
    unstored_ |= result.ok();
  }
  const std::optional<FinalTimes>& times = finals_.times();
  if (times && std::exchange(unstored_, false) && context_->tuning()) {
    records_.store(times->default_us.value_or(0), trials_.stats().count, stop_);
  }
  if (!searching_ && !times && reached()) {
    give_up(Status::Unreached, "the run ended before its finals");
  }
}

void Job::race(bool again, const Deadline& deadline) {
  if (skipped_) {
    propose(0, {});
    build(std::array{this}, deadline);
  }
  race_.run(again, deadline);
}

double Job::closing_cost_s() const {
  if (!reached()) return 0;
  constexpr double kStoreS = 0.5e-3;
  const bool finals = finals_.needed();
  const bool races = info().origin && context_->racer && context_->racer->unusable().empty() &&
                     (finals || needs_race() || verdict_in_doubt());
  return (finals ? finals_.cost_s() : 0) + (searching_ || unstored_ ? kStoreS : 0) +
         (races ? race_.cost_s(candidates_.best_s()) : 0);
}

std::vector<const Candidate*> Job::runners_up(std::size_t count) const {
  constexpr double kNear = 1.1;
  if (!reached() || !finals_.times() || !candidates_.default_candidate()->ok()) return {};
  const Candidate* const winner = records_.winners().front().candidate;
  std::vector<const Candidate*> found{candidates_.default_candidate()};
  for (const Candidate* one : candidates_.ranking()) {
    if (found.size() > count || one->seconds() > kNear * winner->seconds()) break;
    if (one != winner && one != found.front() && !one->artifact.empty()) found.push_back(one);
  }
  return found;
}

JobReport Job::report() const {
  const TrialStats& stats = trials_.stats();
  JobReport report{.key = info().key.text(),
                   .op = info().op,
                   .description = info().description,
                   .dtype = info().dtype,
                   .calls = info().calls,
                   .flops = info().flops,
                   .bytes = info().bytes,
                   .trials = stats.count,
                   .failures = stats.failures,
                   .stop = stop_,
                   .milestones = stats.milestones,
                   .cut_short = records_.cut_short(),
                   .race = race_.result()};
  if (context_->tuning() && !skipped_ && stats.count > 0) report.strategy = strategy();
  if (roofline_s_) report.roofline_us = *roofline_s_ * 1e6;
  if (gave_up_) {
    report.status = gave_up_->status;
    report.reason = gave_up_->reason;
  }
  if (!has_result()) return report;

  const Winner& winner = records_.winners().front();
  report.tiling = winner.record.tiling;
  report.tuned_us = report.before_us = winner.record.tuned_us;
  if (const std::optional<FinalTimes>& times = finals_.times()) {
    report.default_us = times->default_us;
    report.before_us = times->before_us;
    report.status = records_.incumbent() == nullptr ? Status::Added : Status::Updated;
    if (winner.candidate == records_.incumbent() || !context_->tuning()) {
      report.status = Status::Kept;
    }
  } else {
    report.status = Status::Skipped;
    if (winner.record.default_us > 0) report.default_us = winner.record.default_us;
  }
  return report;
}

}  // namespace aoe::tuner
