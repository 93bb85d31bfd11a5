// The part of a job that holds finals, and stores their winners.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "graph/analysis/cost.h"
#include "tuner/comparison.h"
#include "tuner/finals.h"
#include "tuner/incident.h"
#include "tuner/job.h"

namespace aoe::tuner {

double Job::finals_cost_s() const {
  const double setting_up_s = static_cast<double>(graph::buffer_bytes(task_.subgraph)) / 1e9;
  const auto finalists = static_cast<double>(challengers_.size() + holders_.size());
  return setting_up_s + (finalists + 0.5) * (0.01 + 8 * standing_.best_s);
}

double Job::closing_cost_s() const {
  if (!reached()) return 0;
  const bool finals = !decided_ || challenge_gain_ > 0;
  const bool may_race = task_.origin && workshop_.racer && workshop_.racer->unusable().empty();
  const double race_s = last_race_s_ > 0 ? last_race_s_ : 0.05 + 15 * standing_.best_s;
  return (finals ? finals_cost_s() : 0) + (searching_ || unstored_ ? last_store_s_ : 0) +
         (may_race && (finals || wants_race() || report_.verdict_in_doubt) ? race_s : 0);
}

bool Job::commit_is_due() const {
  // Finals take no more than about an eighth of a search's time.
  return !decided_ || (challenge_gain_ > 0.03 && trials_s_since_commit_ > 8 * finals_cost_s());
}

void Job::commit(const Deadline& deadline) {
  if (!reached()) return;
  if (!decided_ || challenge_gain_ > 0) unstored_ = hold_finals(deadline) || unstored_;
  if (std::exchange(unstored_, false) && banking()) store_records();
  if (!searching_ && !decided_ && reached()) {
    give_up(Status::Unreached, "the run ended before its finals");
  }
}

bool Job::hold_finals(const Deadline& deadline) {
  const Charge charge(workshop_.spent.finals_s);
  std::vector<Candidate*> field{default_};
  for (const Holder& holder : holders_) {
    if (std::ranges::find(field, holder.candidate) == field.end())
      field.push_back(holder.candidate);
  }
  if (std::ranges::any_of(field, [](const Candidate* one) { return !one->outcome; })) return false;
  std::erase_if(field, [](const Candidate* one) { return !one->ok(); });
  // One moment does not give the default back a place that it lost at several.
  const auto outclasses_default = [&](const Holder& holder) {
    return default_->ok() && holder.candidate->accuracy_class == default_->accuracy_class &&
           1.02 * holder.candidate->seconds() < default_->seconds();
  };
  if (decided_ && std::ranges::any_of(holders_, outclasses_default)) std::erase(field, default_);
  field.insert(field.end(), challengers_.begin(), challengers_.end());

  std::vector<Finalist> finalists;
  for (const Candidate* candidate : field) {
    Finalist& finalist =
        finalists.emplace_back(Finalist{candidate->library, candidate->accuracy_class});
    if (candidate == default_) finalist.rank = Finalist::Rank::Default;
    if (holds(*candidate)) finalist.rank = Finalist::Rank::Incumbent;
  }
  workshop_.bench.select(task_.subgraph, Bench::Purpose::Comparison, deadline);
  const Measurement result = run_finals(workshop_.bench, finalists, standing_.best_s, deadline);
  if (result.failure) give_up(Status::Failed, "its finals failed: " + result.error);
  if (!result.ok()) return false;
  workshop_.observer.log(
      Level::Debug, fmt::format("{}: finals of {}, with contention {:.2f}", report_.description,
                                field.size(), result.contention));
  if (result.contention > kBusyContention && ++workshop_.busy_finals > 2) {
    workshop_.warn_once("busy",
                        "other programs are using these cores, so only large gains are accepted. "
                        "For the rest, tune again on a quiet machine with REPEAT_TUNE=True.");
  }

  const auto time_us = [&](const Candidate* candidate) -> std::optional<double> {
    const auto at = static_cast<std::size_t>(std::ranges::find(field, candidate) - field.begin());
    if (at == field.size()) return std::nullopt;
    return median(finalists[at].samples) * 1e6;
  };
  const double gain_so_far = decided_ ? *report_.before_us / *report_.tuned_us : 1;
  const auto last_winner_us = holders_.empty() ? std::nullopt : time_us(holders_.front().candidate);
  // Only the record can carry the search's scale over: a challenger is here for a lucky time.
  const Candidate* const yardstick = decided_ ? holders_.front().candidate : nullptr;
  const double scale = yardstick != nullptr ? yardstick->seconds() / *time_us(yardstick) : 1e-6;
  set_pace(1e-6 / scale);
  if (default_->ok()) report_.default_us = time_us(default_).value_or(default_->seconds() / scale);

  std::vector<Holder> winners;
  for (const std::size_t i : decide(finalists, result.contention)) {
    const auto kept = std::ranges::find(holders_, field[i], &Holder::candidate);
    Holder& holder = winners.emplace_back(
        kept != holders_.end() ? *kept : Holder{{}, field[i]->tiling(), field[i]});
    holder.record.tuned_us = *time_us(field[i]);
    holder.record.tiling = search::format_tiling(*space_, holder.tiling);
  }
  for (const Holder& holder : holders_) outdone_ids_.push_back(holder.record.id);
  holders_ = std::move(winners);

  const Holder& winner = holders_.front();
  report_.tiling = winner.record.tiling;
  report_.tuned_us = winner.record.tuned_us;
  // An incumbent that lost an earlier final is not timed again: its ratio to the winner carries on.
  const Candidate* before = incumbent_ != nullptr && incumbent_->ok() ? incumbent_ : default_;
  report_.before_us = (before == default_ ? report_.default_us : time_us(before))
                          .value_or(gain_so_far * last_winner_us.value_or(*report_.tuned_us));
  report_.status = incumbent_ == nullptr ? Status::Added : Status::Updated;
  if (winner.candidate == incumbent_ || !banking()) report_.status = Status::Kept;

  for (Candidate* candidate : field) {
    candidate->refereed = true;
    const double seconds = *time_us(candidate) * scale;
    if (decided_) {
      candidates_->add_reading(*candidate, seconds);
    } else {
      candidates_->record(*candidate, search::Outcome::timed(seconds));
    }
  }
  decided_ = true;
  review();
  challenge_gain_ = trials_s_since_commit_ = 0;
  return true;
}

bank::SearchState Job::search_state() const {
  const Stop stop = report_.stop.value_or(Stop::Interrupted);
  auto state = bank::SearchState::Finished;
  if (stop == Stop::Interrupted) state = bank::SearchState::Interrupted;
  if (stop == Stop::Budget || stop == Stop::MaxTrials) {
    state = workshop_.options.provisional ? bank::SearchState::Interrupted
                                          : bank::SearchState::CutShort;
  }
  return std::max(state, earlier_state_);
}

void Job::publish(const Candidate& candidate) const {
  const std::string source =
      kernels::generate(task_.subgraph, workshop_.target, candidate.tiling()).body;
  if (const std::error_code error = workshop_.cache.publish(source, candidate.library)) {
    workshop_.warn_once("cache",
                        fmt::format("the kernel cache {} cannot be written ({}), so kernels will "
                                    "be compiled again. Set XDG_CACHE_HOME to move it.",
                                    workshop_.cache.folder().string(), error.message()));
  }
}

std::string Job::winning_source() const {
  if (holders_.empty() || report_.tiling.empty()) return "";
  return kernels::generate(task_.subgraph, workshop_.target, holders_.front().tiling).text();
}

std::filesystem::path Job::keep_failed(const Candidate& candidate) const {
  const kernels::Target& target = workshop_.target;
  return keep_incident(
      workshop_.incidents,
      {.subgraph = task_.subgraph,
       .tiling = search::format_tiling(*space_, candidate.tiling()),
       .source = kernels::generate(task_.subgraph, target, candidate.tiling()).text(),
       .soc_version = target.chip.soc_version,
       .threading = {workshop_.options.pool, target.threads},
       .compiler = workshop_.compiler.identity(),
       .compiler_log = fmt::format("$ {} -o kernel.so kernel.c\n{}\n",
                                   workshop_.compiler.command_line(), candidate.compiler_output),
       .failure = last_error_,
       .api = target.chip.api(),
       .tolerance = candidate.tolerance});
}

void Job::store_records() {
  const Charge charge(workshop_.spent.bank_s);
  for (Holder& holder : holders_) {
    // The search went where the winner is. A run without that accuracy class has the other one to
    // resume.
    const bool won = &holder == &holders_.front();
    const bool is_new = holder.record.id.empty();
    const bank::SearchState class_state =
        is_new ? bank::SearchState::Interrupted : holder.record.state;
    outdone_ids_.push_back(holder.record.id);
    holder.record = {.key = key_,
                     .accuracy_class = holder.candidate->accuracy_class,
                     .op = report_.op,
                     .description = report_.description,
                     .tiling = holder.record.tiling,
                     .tuned_us = holder.record.tuned_us,
                     .default_us = report_.default_us.value_or(0),
                     .generator_version = kernels::kGeneratorVersion,
                     .compiler = workshop_.compiler.identity(),
                     .trials = earlier_trials_ + report_.trials,
                     .state = won ? search_state() : class_state};
    publish(*holder.candidate);
    holder.record.id = workshop_.bank->store(holder.record, outdone_ids_);
  }
  report_.cut_short = search_state() == bank::SearchState::CutShort;
  last_store_s_ = charge.elapsed_s();
}

}  // namespace aoe::tuner
