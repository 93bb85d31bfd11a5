#include "tuner/user/user_problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <future>
#include <limits>
#include <set>

#include "support/digest.h"
#include "target/cores.h"
#include "tuner/problems/failed_candidate.h"
#include "tuner/user/command_problem.h"
#include "tuner/user/failed_tiling.h"
#include "tuner/user/kernel_problem.h"

namespace aoe::tuner {
namespace {

namespace fs = std::filesystem;
using support::now_s;

/// How long a candidate may take, given the wall time of the first that worked.
double limit_after(std::optional<double> first_s) {
  return first_s ? 10 + 20 * *first_s : std::numeric_limits<double>::infinity();
}

/// A failure after the run's own deadline, as from its kill or its Ctrl-C, is not the candidate's.
Measurement unless_cancelled(const Measurement& measurement, const support::Deadline& deadline) {
  return measurement.failure && deadline.passed() ? Measurement{.cancelled = true} : measurement;
}

std::string kind_and_cause(const Measurement& failed) {
  return fmt::format("{}: {}", search::to_string(failed.failure.value()), failed.error);
}

std::vector<fs::file_time_type> dates_of(const std::vector<fs::path>& files) {
  std::vector<fs::file_time_type> dates;
  std::error_code ignored;
  for (const fs::path& file : files) dates.push_back(fs::last_write_time(file, ignored));
  return dates;
}

}  // namespace

struct UserProblem::Attempt {
  search::Tiling tiling;
  Path folder;
  Measurement result{.cancelled = true};
  std::string output;
};

UserProblem::UserProblem(const UserSetting& setting)
    : setting_(setting),
      info_{.key = setting.file.key(setting.options.threads),
            .version = kUserProblemVersion,
            .op = setting.file.name,
            .description = setting.file.description(),
            .estimate_s = 1e-6,
            .costly_readings = true},
      space_(setting.file.space.search_space()),
      jobs_(support::compile_jobs(setting.environment, target::usable_cores())),
      source_dates_(dates_of(setting.file.sources)) {
  if (!file().settings.strategy.empty()) info_.strategy = file().settings.strategy;
}

void UserProblem::require(std::function<bool(const search::Tiling&)> condition) {
  space_.valid = [earlier = std::move(space_.valid), condition = std::move(condition),
                  first = space_.default_tiling()](const search::Tiling& tiling) {
    return earlier(tiling) && (tiling == first || condition(tiling));
  };
}

void UserProblem::use_log(TrialLog log) {
  log_ = std::move(log);
  const Shard shard = setting_.options.shard.value_or(Shard{});
  if (shard.count == 1) return;
  // A hash deals out the tilings. Each shard also learns from all that were timed before it began.
  std::set<search::Tiling> timed;
  for (const LoggedTrial& trial : log_.trials()) timed.insert(trial.tiling);
  require([this, shard, timed = std::move(timed)](const search::Tiling& tiling) {
    const std::string digest = support::digest(search::format_tiling(space_, tiling));
    return std::stoll(digest.substr(0, 12), nullptr, 16) % shard.count == shard.index ||
           timed.contains(tiling);
  });
}

std::map<std::string, std::string> UserProblem::variables() const {
  std::map<std::string, std::string> all;
  if (const auto threads = setting_.options.threads) {
    all["OMP_NUM_THREADS"] = all["POCL_MAX_PTHREAD_COUNT"] = std::to_string(*threads);
  }
  if (setting_.device) all["ASCEND_DEVICE_ID"] = std::to_string(*setting_.device);
  return all;
}

Candidate UserProblem::generate(const search::Tiling& tiling) {
  Candidate candidate{source_of(tiling)};
  tilings_.try_emplace(support::digest(candidate.source), tiling);
  return candidate;
}

/// Times of the new text would be stored under the old text's key.
void UserProblem::refuse_edited_sources() {
  auto dates = dates_of(file().sources);
  if (dates == source_dates_) return;
  source_dates_ = std::move(dates);
  if (t1::read_problem_file(file().path, file().space.sizes()).digest == file().digest) return;
  throw std::runtime_error(fmt::format(
      "a source of {} was edited during the run. Run it again: it starts from what was found.",
      file().name));
}

std::vector<toolchain::Build> UserProblem::build(std::span<const std::string> sources,
                                                 const Deadline& deadline) {
  // Failures alone say more about the setup than about the tilings, so they are not kept.
  if (first_trial_s_) log_.store_if_due();
  std::vector<Attempt> attempts;
  for (const std::string& source : sources) {
    attempts.push_back(
        {tilings_.at(support::digest(source)), scratch() / std::to_string(folders_++)});
    std::error_code error;
    fs::create_directory(attempts.back().folder, error);
    if (error) toolchain::refuse_scratch(error.value());
  }
  std::vector<toolchain::Build> builds;
  for (std::span<Attempt> rest = attempts; !rest.empty();) {
    // Until one has been built there is no time limit, and so nothing else may be building.
    const std::span<Attempt> some = first_build_s_ ? rest : rest.first(1);
    run_builds(some, deadline);
    refuse_edited_sources();
    for (Attempt& attempt : some) builds.push_back(conclude_build(attempt));
    rest = rest.subspan(some.size());
  }
  return builds;
}

/// Builds may take minutes, and a batch that builds until the budget ends would get no trial. So
/// this leaves time for that many trials, and for the finals.
double UserProblem::time_to_build_s(std::size_t trials) const {
  if (!first_trial_s_) return std::numeric_limits<double>::infinity();
  constexpr double kReadingsInFinals = 24;
  constexpr double kExitS = 0.15;
  const WorkloadOptions& options = setting_.options;
  return options.deadline(options.time_budget_s.value_or(kLongestRunS)).left_s() - kExitS -
         kReadingsInFinals * reading_s(0) - 2 * static_cast<double>(trials) * least_reading_s(0);
}

void UserProblem::run_builds(std::span<Attempt> attempts, const Deadline& deadline) {
  const double limit_s = std::max(limit_after(first_build_s_), file().timeout_s.value_or(0));
  std::atomic<std::size_t> next{0};
  const auto work = [&](std::size_t builder) {
    double latest_s = 0;
    for (std::size_t i = next++; i < attempts.size() && !deadline.passed(); i = next++) {
      Deadline useful = deadline.within(time_to_build_s(i + 1));
      if (useful.left_s() <= latest_s) {
        if (i > 0) break;
        useful = deadline;  // Or else the loop would ask for this batch again and again.
      }
      Attempt& one = attempts[i];
      const double start_s = now_s();
      one.result = unless_cancelled(
          build_one({one.tiling, one.folder}, builder, useful.within(limit_s), one.output), useful);
      one.result.seconds = latest_s = now_s() - start_s;
    }
  };
  const std::size_t builders =
      start_builders(std::min(attempts.size(), static_cast<std::size_t>(jobs_)));
  std::vector<std::future<void>> others;
  for (std::size_t i = 1; i < builders; ++i)
    others.push_back(std::async(std::launch::async, work, i));
  work(0);
  for (auto& other : others) other.get();
}

toolchain::Build UserProblem::conclude_build(Attempt& attempt) {
  Measurement& result = attempt.result;
  build_s_[attempt.tiling] = result.seconds;
  if (result.ok()) {
    first_build_s_ = first_build_s_.value_or(result.seconds);
    return {attempt.folder};
  }
  std::error_code ignored;
  fs::remove_all(attempt.folder, ignored);
  if (result.cancelled) return {.cancelled = true};
  if (result.error.find("No space left on device") != std::string::npos) {
    toolchain::refuse_scratch(ENOSPC);
  }
  result.failure = search::Failure::CompileError;
  log_.begin(attempt.tiling).build_s = result.seconds;
  note_failure(attempt.tiling, result, std::move(attempt.output));
  return {.error = result.error};
}

double UserProblem::run_limit_s() const {
  return file().timeout_s.value_or(limit_after(first_trial_s_));
}

Measurement UserProblem::trial(const Candidate& candidate, double best_s,
                               const Deadline& deadline) {
  const search::Tiling& tiling = candidate.tiling();
  const double start_s = now_s();
  std::string output;
  Measurement result = unless_cancelled(
      check({tiling, candidate.artifact}, best_s, deadline.within(run_limit_s()), output),
      deadline);
  if (result.cancelled) return result;
  LoggedTrial& logged = log_.begin(tiling);
  logged.build_s = build_s_[tiling];
  logged.reading_s = now_s() - start_s;
  if (result.failure) {
    std::error_code ignored;
    fs::remove_all(candidate.artifact, ignored);
    note_failure(tiling, result, std::move(output));
    return result;
  }
  logged.times_s = {result.seconds};
  first_trial_s_ = first_trial_s_.value_or(logged.reading_s);
  return result;
}

void UserProblem::note_failure(const search::Tiling& tiling, const Measurement& failed,
                               std::string output) {
  LoggedTrial& logged = log_.at(tiling);
  logged.failure = failed.failure;
  logged.error = failed.error;
  logged.stored = false;
  failed_outputs_[tiling] = std::move(output);

  // In a T1 file without defaults, nobody has said that the first tiling works.
  const auto is_given = [](const t1::Parameter& knob) { return knob.given_default.has_value(); };
  const bool is_reference =
      file().commands || std::ranges::any_of(file().space.parameters(), is_given);
  if (tiling != space_.default_tiling() || !is_reference || first_trial_s_) return;
  const std::string cause = kind_and_cause(failed);
  const Path saved = save(tiling, cause);
  throw DefaultFailed(
      fmt::format("its default tiling fails ({}): {}{}", search::format_tiling(space_, tiling),
                  cause,
                  saved.empty() ? "" : "\n  To run it again: aoe reproduce " + saved.string()),
      failed);
}

UserProblem::Path UserProblem::save(const search::Tiling& tiling, const std::string& failure) {
  const auto output = failed_outputs_.extract(tiling);
  return save_failed_tiling(failed_candidates_folder(setting_.environment),
                            {.problem = file().path,
                             .sizes = file().space.sizes(),
                             .description = info_.description,
                             .digest = file().digest,
                             .tiling = search::format_tiling(space_, tiling),
                             .threads = setting_.options.threads,
                             .failure = failure},
                            source_of(tiling), output ? output.mapped() : "");
}

UserProblem::Path UserProblem::save_failed(const Candidate& candidate, const std::string& failure) {
  return save(candidate.tiling(), failure);
}

Measurement UserProblem::time_again(const Candidate& candidate, const Deadline& deadline) {
  const search::Tiling& tiling = candidate.tiling();
  LoggedTrial& logged = log_.at(tiling);
  if (logged.failure) return {.failure = logged.failure, .error = logged.error};
  const double start_s = now_s();
  std::string output;
  Measurement result = unless_cancelled(
      time({tiling, candidate.artifact}, deadline.within(run_limit_s()), output), deadline);
  if (result.ok()) {
    logged.times_s.push_back(result.seconds);
    logged.reading_s = now_s() - start_s;
    logged.stored = false;
  } else if (result.failure) {
    note_failure(tiling, result, std::move(output));
    const Path saved = save(tiling, kind_and_cause(result));
    setting_.observer.log(
        Level::Warning,
        fmt::format("a candidate for {} passed its trial, and then failed ({}): {}{}",
                    info_.description, search::format_tiling(space_, tiling),
                    kind_and_cause(result),
                    saved.empty() ? "" : "\n  To run it again: aoe reproduce " + saved.string()));
  }
  return result;
}

/// A run may take seconds, and all the rounds that the loop asks for would then take its budget.
double UserProblem::comparison_limit_s() const {
  return 0.1 * setting_.options.time_budget_s.value_or(kLongestRunS);
}

/// The latest trials stand in for the finalists, whose wall time the loop does not name.
double UserProblem::least_reading_s(double call_s) const {
  constexpr std::size_t kLatest = 8;
  double least_s = first_trial_s_.value_or(call_s);
  const std::span<const LoggedTrial> all = log_.trials();
  for (const LoggedTrial& trial : all.last(std::min(all.size(), kLatest))) {
    if (!trial.failure && trial.reading_s > 0) least_s = std::min(least_s, trial.reading_s);
  }
  return least_s;
}

double UserProblem::reading_s(double call_s) const {
  constexpr double kReadingsInComparison = 16;
  return std::min(least_reading_s(call_s), comparison_limit_s() / kReadingsInComparison);
}

Measurement UserProblem::compare(std::span<const Candidate* const> candidates, const Rounds& rounds,
                                 const Deadline& deadline) {
  const std::size_t count = candidates.size();
  const Deadline limit = deadline.within(comparison_limit_s());
  const auto round_fits = [&] {
    double round_s = 0;
    for (const Candidate* one : candidates) round_s += log_.at(one->tiling()).reading_s;
    return round_s < limit.left_s();
  };
  Measurement result{.rounds = std::vector<std::vector<double>>(count)};
  std::size_t finished = 0;
  // Each reading lasts a millisecond or more, so `rounds.seconds` needs no rounds of its own.
  for (bool cancelled = false;
       !cancelled && std::cmp_less(finished, rounds.count) && round_fits();) {
    for (std::size_t i = 0; i < count && !cancelled; ++i) {
      // The order alternates, so that no candidate gains from drift.
      const std::size_t k = finished % 2 == 0 ? i : count - 1 - i;
      Measurement one = time_again(*candidates[k], deadline);
      one.culprit = k;
      if (one.failure) return one;
      cancelled = one.cancelled;
      result.rounds[k].push_back(one.seconds);
    }
    finished += cancelled ? 0 : 1;
  }
  // Where time ran out, a candidate's earlier readings stand in for the rounds that a verdict
  // needs.
  const auto needed = static_cast<std::size_t>(std::min(rounds.count, 3));
  for (std::size_t k = 0; k < count; ++k) {
    const LoggedTrial& logged = log_.at(candidates[k]->tiling());
    if (logged.failure) return {.failure = logged.failure, .error = logged.error, .culprit = k};
    result.rounds[k].resize(finished);
    result.rounds[k].resize(std::max(finished, needed), logged.outcome().seconds);
  }
  return result;
}

std::vector<std::pair<search::Tiling, search::Outcome>> UserProblem::earlier_trials() {
  std::vector<std::pair<search::Tiling, search::Outcome>> earlier;
  for (const LoggedTrial& trial : log_.trials())
    earlier.emplace_back(trial.tiling, trial.outcome());
  return earlier;
}

// The fastest of the earlier trials may have had no finals, or its rival may have left the space.
std::vector<search::Tiling> UserProblem::other_defaults() {
  auto earlier = earlier_trials();
  std::erase_if(earlier,
                [&](const auto& one) { return !one.second.ok() || !space_.contains(one.first); });
  if (earlier.empty()) return {};
  return {std::ranges::min(earlier, {}, [](const auto& one) { return one.second.seconds; }).first};
}

std::unique_ptr<UserProblem> make_user_problem(const UserSetting& setting) {
  return setting.file.commands ? make_command_problem(setting) : make_kernel_problem(setting);
}

}  // namespace aoe::tuner
