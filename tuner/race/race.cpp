#include "tuner/race/race.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/plan/selection.h"
#include "tuner/measure/statistics.h"

namespace aoe::tuner {
namespace {

std::int64_t whole_calls(double calls) { return std::max<std::int64_t>(1, std::llround(calls)); }

/// Passes no contention to `beats`: a busy race is flagged in its verdict instead.
bool wins_race(const RaceTimes::Kernel& kernel, const RaceTimes& times) {
  return kernel.error.empty() && beats(kernel.rounds_us, times.framework_us, 0);
}

/// Whether a kernel looks faster than the framework's, but only within the noise.
bool has_unproven_lead(const RaceTimes& times) {
  return std::ranges::any_of(times.kernels, [&](const RaceTimes::Kernel& kernel) {
    return kernel.error.empty() && !wins_race(kernel, times) &&
           median(kernel.rounds_us) < median(times.framework_us);
  });
}

void add_rounds(RaceTimes& times, const RaceTimes& more) {
  std::ranges::copy(more.framework_us, std::back_inserter(times.framework_us));
  for (std::size_t i = 0; i < times.kernels.size(); ++i) {
    std::ranges::copy(more.kernels[i].rounds_us, std::back_inserter(times.kernels[i].rounds_us));
    if (times.kernels[i].error.empty()) times.kernels[i].error = more.kernels[i].error;
  }
}

/// A race on a busy machine does not overturn a quiet race of the same tiling. Nor does it cancel a
/// quiet win of the tiling's predecessor, which was slower.
bool outweighs(const bank::Verdict& earlier, const bank::Verdict& later) {
  if (earlier.busy || !later.busy || earlier.release != later.release) return false;
  return earlier.tiling == later.tiling || (earlier.won() && !later.won());
}

RaceReport report_of(const bank::Verdict& verdict) {
  return {verdict.framework_us, verdict.our_us, verdict.won(), verdict.busy};
}

}  // namespace

std::optional<bank::Verdict> Race::banked_verdict(const std::string& its_class) const {
  if (const auto stored = stored_.find(its_class); stored != stored_.end()) return stored->second;
  return context_->snapshot.verdict(problem_->info().key, plan::kFramework, {its_class});
}

void Race::load_verdict() {
  const bank::Record& record = records_->winners().front().record;
  const auto verdict = banked_verdict(record.accuracy_class);
  if (!verdict || verdict->tiling != record.tiling) return;
  raced_tilings_[record.accuracy_class] = record.tiling;
  result_ = report_of(*verdict);
  result_->in_doubt |= verdict->release != context_->framework_release;
}

std::optional<double> Race::likely_speedup() const {
  // In doublings of a size. Between shapes that are further apart, other costs decide a race.
  constexpr double kFurthest = 3;
  const ProblemInfo& info = problem_->info();
  const bank::Snapshot& snapshot = context_->snapshot;
  for (const bank::Match& match : snapshot.lookup(info.key, info.accuracy_classes, 4)) {
    if (match.distance > kFurthest) break;
    const auto verdict =
        snapshot.verdict(match.record.key, plan::kFramework, info.accuracy_classes);
    if (!verdict || verdict->our_us <= 0) continue;
    if (match.source == bank::MatchKind::Exact) break;
    return verdict->framework_us / verdict->our_us;
  }
  return std::nullopt;
}

bool Race::has_verdict(const Winner& winner) const {
  const auto raced = raced_tilings_.find(winner.record.accuracy_class);
  return raced != raced_tilings_.end() && raced->second == winner.record.tiling;
}

bool Race::needed() const {
  return problem_->info().origin && !failed_ &&
         !std::ranges::all_of(records_->winners(), [&](const Winner& w) { return has_verdict(w); });
}

RaceTimes Race::time_kernels(std::span<const std::filesystem::path> kernels,
                             const support::Deadline& deadline) {
  const ScopedTimer timer(*context_, context_->spent.race_s);
  const auto race = [&](double seconds) {
    return context_->racer->race(problem_->info(), kernels, seconds, deadline);
  };
  constexpr double kShortRaceS = 0.006;
  RaceTimes times = race(kShortRaceS);
  last_race_s_ = timer.elapsed_s();
  // A disturbance may pass, so a busy race is repeated. But if the race before it was busy too, the
  // machine is under lasting load, and repeating would only waste the budget.
  if (times.busy && !context_->last_race_was_busy && deadline.left_s() > 8 * last_race_s_ + 1) {
    if (RaceTimes again = race(kShortRaceS); again.error.empty()) times = std::move(again);
  }
  // A short race has about three rounds, which can prove only a large gain.
  if (has_unproven_lead(times) && deadline.left_s() > 4 * last_race_s_) {
    const RaceTimes more = race(std::max(2 * last_race_s_, 4 * kShortRaceS));
    if (more.error.empty() && (times.busy || !more.busy)) add_rounds(times, more);
  }
  context_->last_race_was_busy = times.busy;
  return times;
}

void Race::run(bool again, const support::Deadline& deadline) {
  std::vector<const Winner*> entrants;
  std::vector<std::filesystem::path> kernels;
  for (const Winner& winner : records_->winners()) {
    if ((has_verdict(winner) && !again) || winner.candidate->artifact.empty()) continue;
    entrants.push_back(&winner);
    kernels.push_back(winner.candidate->artifact);
  }
  failed_ = entrants.empty() && !deadline.passed();
  if (entrants.empty()) return;

  const RaceTimes times = time_kernels(kernels, deadline);
  if (times.error.empty()) {
    for (std::size_t i = 0; i < entrants.size(); ++i) {
      store_verdict(*entrants[i], times, times.kernels[i]);
    }
  } else if (!deadline.passed()) {
    failed_ = true;
    context_->observer.log(Level::Warning, fmt::format("{} could not be raced against PyTorch: {}",
                                                       problem_->info().description, times.error));
  }
}

void Race::store_verdict(const Winner& winner, const RaceTimes& times,
                         const RaceTimes::Kernel& kernel) {
  const ProblemInfo& info = problem_->info();
  const aten::Origin& call = info.origin.value();
  raced_tilings_[winner.record.accuracy_class] = winner.record.tiling;
  const bool ran = kernel.error.empty();
  if (!ran) {
    context_->observer.log(
        Level::Warning, fmt::format("{} stays with PyTorch: {}", info.description, kernel.error));
  }
  // On a busy machine most rounds may have waited for a core, and the fastest is the least wrong.
  const auto time_us = [&](const std::vector<double>& rounds) {
    return times.busy ? std::ranges::min(rounds) : median(rounds);
  };
  const double framework_us = time_us(times.framework_us);
  const double our_us = ran ? time_us(kernel.rounds_us) : framework_us;
  // A lead within the noise is stored as a tie, and after a tie the framework's kernel is used.
  const bank::Verdict verdict{
      .key = info.key,
      .accuracy_class = winner.record.accuracy_class,
      .tiling = winner.record.tiling,
      .framework = plan::kFramework,
      .release = times.release,
      .framework_op = call.op,
      .framework_us = framework_us,
      .our_us = wins_race(kernel, times) ? our_us : std::max(our_us, framework_us),
      .calls = whole_calls(info.calls),
      .op_calls = whole_calls(std::max(info.calls, call.op_calls)),
      .busy = ran && times.busy};
  const auto earlier = context_->tuning() ? banked_verdict(verdict.accuracy_class) : std::nullopt;
  const bool overruled = earlier && outweighs(*earlier, verdict);
  if (&winner == &records_->winners().front()) {
    result_ = report_of(overruled ? *earlier : verdict);
    if (!overruled) result_->our_us = ran ? std::optional(our_us) : std::nullopt;
  }
  if (!context_->tuning() || overruled) return;
  // A skipped job's kernel has had no trial. The race has now checked it, so it may be cached.
  if (ran && !winner.candidate->outcome) problem_->cache(*winner.candidate);
  context_->uncommitted.add(verdict);
  stored_[verdict.accuracy_class] = verdict;
}

}  // namespace aoe::tuner
