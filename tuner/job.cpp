#include "tuner/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/plan/selection.h"
#include "graph/analysis/cost.h"
#include "graph/key.h"

namespace aoe::tuner {
namespace {

/// A smaller improvement is as likely noise, and does not count against a stall.
constexpr double kGain = 0.99;

std::string_view strategy_for(TuneMode mode, const graph::Subgraph& subgraph) {
  const graph::Node* heavy = graph::heavy_node(subgraph);
  const bool tiled = heavy != nullptr && graph::kind_of(*heavy) != graph::OpKind::Embedding &&
                     graph::kind_of(*heavy) != graph::OpKind::Indexing;
  const bool genetic = mode == TuneMode::Both ? tiled : mode != TuneMode::RL;
  return genetic ? "GA" : "RL";
}

}  // namespace

Job::Job(const dump::Task& task, Workshop& workshop, bool repeat)
    : task_(task),
      workshop_(workshop),
      key_(graph::make_key(task.subgraph, workshop.target.threads)),
      report_{.key = key_.text(),
              .op = graph::op_name(task.subgraph),
              .description = graph::describe(task.subgraph),
              .calls = task.calls,
              .flops = graph::flops(task.subgraph),
              .bytes = graph::buffer_bytes(task.subgraph)},
      standing_{.calls = task.calls * task.importance,
                .roofline_s = estimate_s(task.subgraph, workshop.target),
                .heavy = graph::heavy_node(task.subgraph) != nullptr} {
  if (!repeat) skip_if_tuned();
  if (searching_ && task.origin) standing_.likely_lead = lead_of_like_shape();
}

void Job::adopt(bank::Record record) {
  if (!space_) space_ = kernels::make_space(task_.subgraph, workshop_.target);
  if (record.generator_version < kernels::kGeneratorVersion) outdone_ids_.push_back(record.id);
  if (record.generator_version != kernels::kGeneratorVersion) return;
  if (auto tiling = search::parse_tiling(*space_, record.tiling)) {
    holders_.push_back({std::move(record), std::move(*tiling)});
  }
}

void Job::skip_if_tuned() {
  const bank::Snapshot& snapshot = workshop_.snapshot;
  for (bank::Match& match :
       snapshot.exact(key_, plan::allowed_accuracy_classes(workshop_.target, key_))) {
    adopt(std::move(match.record));
  }
  for (const Holder& holder : holders_) {
    earlier_state_ = std::max(earlier_state_, holder.record.state);
  }
  const bool resumes = earlier_state_ == bank::SearchState::Interrupted;
  if (holders_.empty() || (resumes && !workshop_.options.provisional)) return;

  // The first is the one that reuse will choose.
  holders_.resize(1);
  Holder& holder = holders_.front();
  searching_ = false;
  report_.status = Status::Skipped;
  report_.cut_short = earlier_state_ == bank::SearchState::CutShort;
  report_.tiling = holder.record.tiling;
  report_.before_us = report_.tuned_us = holder.record.tuned_us;
  if (holder.record.default_us > 0) report_.default_us = holder.record.default_us;
  const auto verdict = verdict_in(holder.record.accuracy_class);
  holder.raced = verdict && verdict->tiling == holder.record.tiling;
  if (!holder.raced) return;
  report_verdict(*verdict);
  report_.verdict_in_doubt |= verdict->release != workshop_.dumped_release;
}

Standing Job::standing() const {
  Standing standing = standing_;
  if (!reached()) standing.best_s = 2 * standing.roofline_s;
  return standing;
}

void Job::open() {
  if (!space_) space_ = kernels::make_space(task_.subgraph, workshop_.target);
  const bank::AccuracyClasses accuracy_classes =
      plan::allowed_accuracy_classes(workshop_.target, key_);
  search::StrategyOptions options{.experience = workshop_.experience};
  if (searching_) holders_.clear();
  if (searching_ && banking()) {
    // The custom bank is read afresh, as a colleague may have stored a winner since the run began.
    for (bank::Record& record : workshop_.bank->records(key_)) {
      if (std::ranges::find(accuracy_classes, record.accuracy_class) != accuracy_classes.end())
        adopt(std::move(record));
    }
    for (bank::Match& match : workshop_.snapshot.lookup(key_, accuracy_classes, 4)) {
      options.extra_starts.push_back(search::refit_tiling(*space_, match.record.tiling));
      if (match.builtin && match.source == bank::MatchKind::Exact) adopt(std::move(match.record));
    }
    for (const Holder& holder : holders_) {
      earlier_trials_ = std::max(earlier_trials_, holder.record.trials);
      earlier_state_ = std::max(earlier_state_, holder.record.state);
    }
  }
  // A search that goes on from an earlier one must not retrace its steps.
  options.seed = workshop_.options.seed + static_cast<std::uint64_t>(earlier_trials_);
  const std::string_view kind = strategy_for(workshop_.options.mode, task_.subgraph);
  candidates_.emplace(task_.subgraph, workshop_.target, *space_,
                      search::make_strategy(kind, *space_, options));
  if (searching_ && banking()) report_.strategy = kind;
  enter_references();
}

void Job::enter_references() {
  if (searching_) default_ = &candidates_->enter(space_->default_tiling());
  for (Holder& holder : holders_) holder.candidate = &candidates_->enter(holder.tiling);
  if (!holders_.empty()) incumbent_ = holders_.front().candidate;
  if (!searching_ || !banking() || default_->accuracy_class.empty()) return;

  // Whoever rules Winograd out must find a record no worse than the default that they would get.
  kernels::Target direct = workshop_.target;
  direct.winograd = false;
  const search::Space space = kernels::make_space(task_.subgraph, direct);
  const auto tiling =
      search::parse_tiling(*space_, search::format_tiling(space, space.default_tiling()));
  if (tiling && workshop_.options.max_trials != 1) candidates_->enter(*tiling);
}

void Job::stock(std::size_t count, const std::vector<std::string>& hints,
                const Deadline& deadline) {
  const Charge stocking(stocking_s_);
  {
    const Charge charge(workshop_.spent.search_s);
    if (!candidates_) open();
    if (const auto most = workshop_.options.max_trials) {
      count = std::min(count, static_cast<std::size_t>(*most - standing_.trials));
    }
    if (searching_ && banking()) {
      for (const std::string& hint : hints) {
        if (candidates_->waiting().size() >= count || !hints_taken_.insert(hint).second) continue;
        candidates_->enter(search::refit_tiling(*space_, hint));
      }
      if (!candidates_->fill(count)) stop(Stop::Exhausted);
    }
  }
  build_waiting(deadline);
}

void Job::build_waiting(const Deadline& deadline) {
  const Charge charge(workshop_.spent.compile_s);
  std::vector<Candidate*> unbuilt;
  std::vector<std::string> sources;
  for (Candidate* candidate : candidates_->waiting()) {
    if (!candidate->library.empty()) continue;
    unbuilt.push_back(candidate);
    sources.push_back(candidate->source);
  }
  const auto builds = workshop_.compiler.build(sources, workshop_.scratch.path(), deadline);
  for (std::size_t i = 0; i < builds.size(); ++i) {
    if (builds[i].cancelled) continue;
    unbuilt[i]->library = builds[i].library;
    unbuilt[i]->compiler_output = builds[i].output;
    std::string().swap(unbuilt[i]->source);
    if (builds[i].library.empty()) {
      record_trial(*unbuilt[i],
                   {.failure = search::Failure::CompileError, .error = builds[i].error});
    }
  }
}

void Job::measure(const Deadline& last_start, const Deadline& deadline) {
  Bench& bench = workshop_.bench;
  Measurement ready;
  {
    const Charge charge(workshop_.spent.reference_s);
    bench.select(task_.subgraph, Bench::Purpose::Trials, deadline);
    ready = bench.ready(deadline);
  }
  if (ready.failure) give_up(Status::Failed, "there is no reference to check with: " + ready.error);
  if (!ready.ok()) return;

  const Charge charge(workshop_.spent.timing_s);
  Batch batch;
  for (Candidate* candidate : candidates_->waiting()) {
    // Without the default and the incumbents, the other trials could decide nothing.
    const bool needed = candidate == default_ || holds(*candidate);
    if (candidate->library.empty() || (!needed && last_start.passed())) continue;
    const double best_s = needed || !decided_ ? 0 : standing_.best_s;
    Measurement measurement =
        bench.trial(candidate->library, best_s, deadline, candidate->tolerance);
    if (measurement.cancelled) break;
    batch.push_back({candidate, std::move(measurement)});
  }
  if (decided_) calibrate(batch, deadline);
  for (const auto& [candidate, measurement] : batch) record_trial(*candidate, measurement);
  const auto measured = static_cast<double>(batch.size());
  const double batch_s = std::exchange(stocking_s_, 0) + charge.elapsed_s();
  trials_s_since_commit_ += batch_s;
  if (measured > 0) standing_.trial_cost_s = (standing_.trial_cost_s + batch_s / measured) / 2;
  review();
  update_roofline(deadline);

  constexpr std::int64_t kHopeless = 8;
  const std::int64_t most = banking() ? workshop_.options.max_trials.value_or(kHopeless) : 1;
  if (!reached() && standing_.trials >= std::min(most, kHopeless)) stop(Stop::Stalled);
}

void Job::update_roofline(const Deadline& deadline) {
  // A disturbed measurement would end the search early, so one that may end it is taken again.
  const double near_s = 0.9 * standing_.best_s;
  if (!stream_s_ || *stream_s_ > near_s) {
    if (const Measurement stream = workshop_.bench.stream(deadline); stream.ok()) {
      stream_s_ = std::min(stream.seconds, stream_s_.value_or(stream.seconds));
    }
  }
  const double work = report_.flops * kernels::least_work_share(*space_);
  const double& peak = workshop_.peak_flops_per_s;
  if (peak == 0 || work / peak > near_s) workshop_.update_peak(deadline);
  standing_.roofline_s = std::max(stream_s_.value_or(0), peak > 0 ? work / peak : 0);
  report_.roofline_us = standing_.roofline_s * 1e6;
}

void Job::record_trial(Candidate& candidate, const Measurement& measurement) {
  candidates_->record(candidate, {measurement.seconds, measurement.failure});
  if (&candidate == default_ || !holds(candidate)) {
    report_.trials = ++standing_.trials;
    ++standing_.trials_since_gain;
  }
  const std::string tiling = search::format_tiling(*space_, candidate.tiling());
  if (measurement.failure) {
    const std::string kind(search::to_string(*measurement.failure));
    ++report_.failures[kind];
    last_error_ = fmt::format("{}: {}", kind, measurement.error);
    std::string message = fmt::format("a candidate for {} is dropped ({}): {}", report_.description,
                                      tiling, last_error_);
    // Wanting more memory than it may have is no defect of a kernel.
    if (measurement.failure != search::Failure::OutOfMemory) {
      const std::filesystem::path kept = keep_failed(candidate);
      if (!kept.empty()) message += "\n  To run it again: aoe reproduce " + kept.string();
    }
    workshop_.warn_once(kind, message);
    return;
  }
  const double seconds = measurement.seconds * pace_;
  workshop_.observer.log(Level::Debug, fmt::format("{}: {:.2f} us with {}", report_.description,
                                                   seconds * 1e6, tiling));
  if (reached() && seconds >= standing_.best_s) return;
  if (!reached() || seconds < kGain * standing_.best_s) standing_.trials_since_gain = 0;
  standing_.best_s = seconds;
  const double best_us = seconds * 1e6;
  if (report_.progress.empty() || best_us < report_.progress.back().best_us) {
    report_.progress.push_back(
        {standing_.trials, toolchain::now_s() - workshop_.options.started_s, best_us});
  }
}

bool Job::holds(const Candidate& candidate) const {
  return std::ranges::find(holders_, &candidate, &Holder::candidate) != holders_.end();
}

/// Picks those that challenge the records, and deletes the libraries of those that never will.
void Job::review() {
  constexpr double kOutOfReach = 1.3;
  constexpr double kTooCloseToCall = 1.02;
  const std::vector<Candidate*> ranking = candidates_->ranking();
  challengers_.clear();
  challenge_gain_ = 0;
  if (ranking.empty()) return;
  const Candidate& best = *ranking.front();
  standing_.best_s = best.seconds() * pace_;
  if (!default_->ok() || best.seconds() < 0.97 * default_->seconds()) {
    discovery_ = search::format_tiling(*space_, best.tiling());
  }

  std::map<std::string, double> class_best_s;
  std::map<std::string, double> record_s;
  std::map<std::string, int> places;
  for (const Candidate* candidate : ranking) {
    class_best_s.try_emplace(candidate->accuracy_class, candidate->seconds());
    if (holds(*candidate)) record_s.try_emplace(candidate->accuracy_class, candidate->seconds());
  }
  for (Candidate* candidate : ranking) {
    if (candidate == default_ || holds(*candidate) || candidate->library.empty()) continue;
    const std::string& accuracy_class = candidate->accuracy_class;
    const double behind = candidate->seconds() / class_best_s[accuracy_class];
    if (behind > kOutOfReach) {
      std::error_code ignored;
      std::filesystem::remove(std::exchange(candidate->library, {}), ignored);
    }
    if (behind > kTooCloseToCall * kTooCloseToCall) continue;
    const bool leading = accuracy_class == best.accuracy_class;
    const double gain =
        record_s.contains(accuracy_class) ? 1 - candidate->seconds() / record_s[accuracy_class] : 1;
    // An accuracy class that trails is worth a final only for a clear gain, and only if it is the
    // direct one.
    if (leading ? gain < 1 - kTooCloseToCall : gain < 0.05 || !accuracy_class.empty()) continue;
    // One that lost a final gets another if its times as a whole still speak for it.
    if (candidate->refereed && (!leading || gain < kTooCloseToCall - 1)) continue;
    if (++places[accuracy_class] > (leading ? 3 : 1)) continue;
    challengers_.push_back(candidate);
    // A small gain that has been seen only once or twice can wait for the last finals.
    const bool urgent = leading && (gain > 0.1 || candidate->readings.size() >= 3);
    challenge_gain_ = std::max(challenge_gain_, urgent ? gain : 0.01);
  }
}

void Job::stop(Stop why) {
  if (!std::exchange(searching_, false)) return;
  if (reached()) {
    if (banking()) report_.stop = why;
    unstored_ = decided_;
  } else if (why == Stop::Interrupted) {
    give_up(Status::Unreached, "the run was interrupted");
  } else if (why == Stop::Budget) {
    give_up(Status::Unreached, "the time budget ran out");
  } else {
    give_up(Status::Failed, "no candidate works. The last one: " + last_error_);
  }
}

void Job::give_up(Status status, const std::string& reason) {
  searching_ = false;
  if (decided_) {
    workshop_.observer.log(
        Level::Warning, fmt::format("{} keeps its last record: {}", report_.description, reason));
    challenge_gain_ = 0;
    return;
  }
  report_.status = status;
  report_.reason = reason;
  if (report_.trials == 0) report_.strategy.reset();
  standing_.best_s = 0;
  holders_.clear();
}

}  // namespace aoe::tuner
