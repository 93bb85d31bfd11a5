// The part of a job that races its records against PyTorch, and stores the verdicts.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/plan/selection.h"
#include "tuner/job.h"

namespace aoe::tuner {
namespace {

std::int64_t whole_calls(double calls) { return std::max<std::int64_t>(1, std::llround(calls)); }

bool has_unproven_lead(const RaceResult& result) {
  return std::ranges::any_of(result.entrants, [&](const RaceResult::Entrant& entrant) {
    return entrant.error.empty() && !entrant.wins && entrant.us < result.framework_us;
  });
}

/// A race on a busy machine overturns no race on a quiet one. Nor does it take a win from a tiling
/// that has only been replaced by a faster one.
bool outweighs(const bank::Verdict& earlier, const bank::Verdict& later) {
  if (earlier.busy || !later.busy || earlier.release != later.release) return false;
  return earlier.tiling == later.tiling || (earlier.won() && !later.won());
}

}  // namespace

std::optional<bank::Verdict> Job::verdict_in(const std::string& accuracy_class) const {
  const auto stored = verdicts_.find(accuracy_class);
  if (stored != verdicts_.end()) return stored->second;
  return workshop_.snapshot.verdict(key_, plan::kFramework, {accuracy_class});
}

std::optional<double> Job::lead_of_like_shape() const {
  // In doublings of a size. Further off, other costs decide a race.
  constexpr double kFurthest = 3;
  const bank::Snapshot& snapshot = workshop_.snapshot;
  const bank::AccuracyClasses accuracy_classes =
      plan::allowed_accuracy_classes(workshop_.target, key_);
  for (const bank::Match& match : snapshot.lookup(key_, accuracy_classes, 4)) {
    if (match.distance > kFurthest) break;
    const auto verdict = snapshot.verdict(match.record.key, plan::kFramework, accuracy_classes);
    if (!verdict || verdict->our_us <= 0) continue;
    // With a verdict of its own, the subgraph has had its first gain.
    if (match.source == bank::MatchKind::Exact) break;
    return verdict->framework_us / verdict->our_us;
  }
  return std::nullopt;
}

void Job::report_verdict(const bank::Verdict& verdict) {
  standing_.framework_s = verdict.framework_us * 1e-6;
  report_.framework_us = verdict.framework_us;
  report_.raced_us = verdict.our_us;
  report_.beats_framework = verdict.won();
  report_.verdict_in_doubt = verdict.busy;
}

bool Job::wants_race() const {
  return task_.origin && !race_failed_ && (decided_ || report_.status == Status::Skipped) &&
         !std::ranges::all_of(holders_, &Holder::raced);
}

void Job::race_again(const Deadline& deadline) {
  // Those that cannot be raced now still have their verdicts, and are not reported as missing one.
  const std::vector<Holder> before = holders_;
  for (Holder& holder : holders_) holder.raced = false;
  race(deadline);
  for (std::size_t i = 0; i < holders_.size(); ++i) holders_[i].raced |= before[i].raced;
}

RaceResult Job::hold_race(const std::vector<std::filesystem::path>& libraries,
                          const Deadline& deadline) {
  const Charge charge(workshop_.spent.race_s);
  RaceResult result = workshop_.racer->race(task_, libraries, 0.02, deadline);
  last_race_s_ = charge.elapsed_s();
  // A disturbance may pass. Beside a neighbour that stays, second tries would only spend the
  // budget.
  const bool again = result.busy ? !workshop_.last_race_was_busy : has_unproven_lead(result);
  if (again && deadline.left_s() > 8 * last_race_s_ + 1) {
    const double seconds = result.busy ? 0.02 : 3 * last_race_s_;
    RaceResult second = workshop_.racer->race(task_, libraries, seconds, deadline);
    if (second.error.empty() && (result.busy || !second.busy)) result = std::move(second);
  }
  workshop_.last_race_was_busy = result.busy;
  return result;
}

void Job::race(const Deadline& deadline) {
  if (report_.status == Status::Skipped) stock(0, {}, deadline);
  std::vector<Holder*> entrants;
  std::vector<std::filesystem::path> libraries;
  for (Holder& holder : holders_) {
    if (holder.raced || holder.candidate->library.empty()) continue;
    entrants.push_back(&holder);
    libraries.push_back(holder.candidate->library);
  }
  race_failed_ = entrants.empty() && !deadline.passed();
  if (entrants.empty()) return;

  const RaceResult result = hold_race(libraries, deadline);
  if (!result.error.empty()) {
    race_failed_ = !deadline.passed();
    if (race_failed_) {
      workshop_.observer.log(Level::Warning,
                             fmt::format("{} could not be raced against PyTorch: {}",
                                         report_.description, result.error));
    }
    return;
  }
  for (std::size_t i = 0; i < entrants.size(); ++i) {
    store_verdict(*entrants[i], result, result.entrants[i]);
  }
}

void Job::store_verdict(Holder& holder, const RaceResult& result,
                        const RaceResult::Entrant& entrant) {
  holder.raced = true;
  const bool ran = entrant.error.empty();
  if (!ran) {
    workshop_.observer.log(Level::Warning, fmt::format("{} stays with PyTorch: {}",
                                                       report_.description, entrant.error));
  }
  // A lead within the noise is banked as a tie, and a tie stays with the framework.
  const bank::Verdict verdict{
      .key = key_,
      .accuracy_class = holder.candidate->accuracy_class,
      .tiling = holder.record.tiling,
      .framework = plan::kFramework,
      .release = result.release,
      .framework_op = task_.origin->op,
      .framework_us = result.framework_us,
      .our_us = entrant.wins ? entrant.us : std::max(entrant.us, result.framework_us),
      .calls = whole_calls(task_.calls),
      .op_calls = whole_calls(std::max(task_.calls, task_.origin->op_calls)),
      .busy = ran && result.busy};
  const std::optional<bank::Verdict> earlier =
      banking() ? verdict_in(verdict.accuracy_class) : std::nullopt;
  const bool overruled = earlier && outweighs(*earlier, verdict);
  if (&holder == &holders_.front()) {
    report_verdict(overruled ? *earlier : verdict);
    if (!overruled) report_.raced_us = ran ? std::optional(entrant.us) : std::nullopt;
  }
  if (!banking() || overruled) return;
  if (report_.status == Status::Skipped && ran) publish(*holder.candidate);
  workshop_.bank->store(verdict);
  verdicts_[verdict.accuracy_class] = verdict;
}

}  // namespace aoe::tuner
