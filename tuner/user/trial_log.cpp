#include "tuner/user/trial_log.h"

#include <set>
#include <utility>

#include "support/deadline.h"
#include "tuner/measure/statistics.h"

namespace aoe::tuner {
namespace {

/// Whether that search has ended, or one of the whole space, or all the shards of one.
bool has_ended(const bank::EndedSearch& wanted, const std::vector<bank::Timings>& entries) {
  std::map<int, std::set<int>> by_count;
  for (const auto& [trials, ended] : entries) {
    if (!ended || ended->space != wanted.space) continue;
    std::set<int>& shards = by_count[ended->shards];
    shards.insert(ended->shard);
    if (std::ssize(shards) == ended->shards) return true;
  }
  return by_count[wanted.shards].contains(wanted.shard);
}

}  // namespace

search::Outcome LoggedTrial::outcome() const {
  return failure ? search::Outcome::failed(*failure) : search::Outcome::timed(median(times_s));
}

TrialLog::TrialLog(std::filesystem::path bank, support::Key key, search::Space space,
                   bank::EndedSearch search, bool afresh)
    : bank_(std::move(bank)),
      key_(std::move(key)),
      space_(std::move(space)),
      search_(std::move(search)),
      stored_at_s_(support::now_s()) {
  const std::vector<bank::Timings> entries = bank::read_timings(bank_, key_);
  unfinished_ = !entries.empty() && !has_ended(search_, entries);
  if (afresh && !unfinished_) {
    // A shard must leave the other shards' timings.
    replace_earlier_ = search_.shards == 1;
    return;
  }
  for (const bank::Timings& entry : entries) {
    for (const bank::Timing& timing : entry.trials) add_stored(timing);
  }
}

void TrialLog::add_stored(const bank::Timing& timing) {
  const std::optional<search::Tiling> tiling = search::parse_tiling(space_, timing.tiling);
  if (!tiling) return;
  LoggedTrial trial{.tiling = *tiling, .stored = true};
  using enum search::Failure;
  for (const search::Failure kind : {CompileError, Crash, Timeout, WrongResult, OutOfMemory}) {
    if (timing.failure == search::to_string(kind)) trial.failure = kind;
  }
  if (timing.us > 0) trial.times_s = {timing.us * 1e-6};
  if (trial.failure || timing.us > 0) begin(*tiling) = std::move(trial);
}

LoggedTrial& TrialLog::begin(const search::Tiling& tiling) {
  if (places_.try_emplace(tiling, trials_.size()).second) trials_.emplace_back();
  return at(tiling) = {.tiling = tiling, .date = std::time(nullptr)};
}

void TrialLog::store(bool ended) {
  if (bank_.empty()) return;
  bank::Timings timings;
  if (ended) timings.ended = search_;
  for (const LoggedTrial& trial : trials_) {
    if (trial.stored) continue;
    timings.trials.push_back({search::format_tiling(space_, trial.tiling),
                              trial.outcome().seconds * 1e6,
                              std::string(trial.failure ? search::to_string(*trial.failure) : "")});
  }
  if (timings.trials.empty() && !ended) return;
  bank::store_timings(bank_, key_, timings, std::exchange(replace_earlier_, false));
  for (LoggedTrial& trial : trials_) trial.stored = true;
  stored_at_s_ = support::now_s();
}

void TrialLog::store_if_due() {
  constexpr double kPeriodS = 5;
  if (support::now_s() - stored_at_s_ > kPeriodS) store();
}

}  // namespace aoe::tuner
