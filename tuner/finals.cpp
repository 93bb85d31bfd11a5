#include "tuner/finals.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "tuner/measure/statistics.h"

namespace aoe::tuner {
namespace {

/// Times that differ by less than this factor may differ by noise alone.
constexpr double kNoise = 1.02;

}  // namespace

void Finals::select_challengers(double trials_s) {
  constexpr double kTooSlow = 1.3;
  trials_s_ += trials_s;
  challengers_.clear();
  challenger_gain_ = 0;
  const std::vector<Candidate*>& ranking = candidates_->ranking();

  // Each is by accuracy class.
  std::map<std::string, double> best_s;
  std::map<std::string, double> winner_s;
  std::map<std::string, int> places;
  for (const Candidate* one : ranking) {
    best_s.try_emplace(one->accuracy_class, one->seconds());
    if (records_->is_winner(*one)) winner_s.try_emplace(one->accuracy_class, one->seconds());
  }
  for (Candidate* one : ranking) {
    if (one == candidates_->default_candidate() || records_->is_winner(*one)) continue;
    if (one->artifact.empty()) continue;
    const std::string& its_class = one->accuracy_class;
    const double slowdown = one->seconds() / best_s[its_class];
    if (slowdown > kTooSlow) {
      std::error_code ignored;
      std::filesystem::remove_all(std::exchange(one->artifact, {}), ignored);
    }
    if (slowdown > kNoise * kNoise) continue;
    const bool leading = its_class == ranking.front()->accuracy_class;
    const double gain = winner_s.contains(its_class) ? 1 - one->seconds() / winner_s[its_class] : 1;
    // Of the slower classes, only the direct one is worth finals, and only for a clear gain.
    if (leading ? gain < 1 - kNoise : gain < 0.05 || !its_class.empty()) continue;
    // One that lost earlier finals enters again only if its median time still beats the winner's.
    if (one->was_finalist && (!leading || gain < kNoise - 1)) continue;
    if (++places[its_class] > (leading ? 3 : 1)) continue;
    challengers_.push_back(one);
    // A small gain that has been seen only once or twice can wait for the last finals.
    const bool urgent = leading && (gain > 0.1 || one->readings.size() >= 3);
    challenger_gain_ = std::max(challenger_gain_, urgent ? gain : 0.01);
  }
}

bool Finals::due() const {
  // This limits finals to about a sixteenth of a search's time.
  return !times_ || (challenger_gain_ > 0.03 && trials_s_ > 16 * cost_s());
}

double Finals::cost_s() const {
  const double setup_s = static_cast<double>(problem_->info().bytes) / 1e9;
  const auto count = static_cast<double>(challengers_.size() + records_->winners().size());
  return setup_s + (count + 0.5) * (0.01 + 8 * problem_->reading_s(candidates_->best_s()));
}

/// The default, the winners and the challengers. Empty until the first two have had their trials.
std::vector<Candidate*> Finals::entrants() const {
  Candidate* const default_one = candidates_->default_candidate();
  std::vector<Candidate*> all{default_one};
  for (const Winner& winner : records_->winners()) {
    if (std::ranges::count(all, winner.candidate) == 0) all.push_back(winner.candidate);
  }
  if (std::ranges::any_of(all, [](const Candidate* one) { return !one->outcome; })) return {};
  std::erase_if(all, [](const Candidate* one) { return !one->ok(); });
  // Once the default has lost over several readings, one lucky comparison must not bring it back.
  const auto beats_default = [&](const Winner& winner) {
    return default_one->ok() && winner.candidate->accuracy_class == default_one->accuracy_class &&
           kNoise * winner.candidate->seconds() < default_one->seconds();
  };
  if (times_ && std::ranges::any_of(records_->winners(), beats_default)) {
    std::erase(all, default_one);
  }
  all.insert(all.end(), challengers_.begin(), challengers_.end());
  return all;
}

Measurement Finals::run(bool searching, const support::Deadline& deadline) {
  const ScopedTimer timer(*context_, context_->spent.finals_s);
  for (;;) {
    Candidate* culprit = nullptr;
    Measurement result = hold(searching, deadline, culprit);
    if (!result.failure || std::ranges::count(challengers_, culprit) == 0) return result;
    // A challenger that fails only now and then is dropped, and the others meet again.
    candidates_->set_outcome(*culprit, search::Outcome::failed(*result.failure));
    select_challengers(0);
  }
}

Measurement Finals::hold(bool searching, const support::Deadline& deadline, Candidate*& culprit) {
  const std::vector<Candidate*> all = entrants();
  if (all.empty()) return {.cancelled = true};
  std::vector<Finalist> finalists;
  for (const Candidate* one : all) {
    Finalist& finalist = finalists.emplace_back(Finalist{one->accuracy_class});
    if (one == candidates_->default_candidate()) finalist.rank = Finalist::Rank::Default;
    if (records_->is_winner(*one)) finalist.rank = Finalist::Rank::Incumbent;
  }
  Measurement result;
  if (searching && all.size() == 1) {
    finalists.front().samples = {all.front()->seconds() * candidates_->drift()};
  } else {
    problem_->begin_setup(Problem::Purpose::Comparison, deadline);
    result = time_finalists(finalists, [&](const Indices& chosen, int rounds, double seconds) {
      std::vector<const Candidate*> timed;
      for (const std::size_t i : chosen) timed.push_back(all[i]);
      Measurement some =
          problem_->compare(timed, {rounds, seconds, candidates_->best_s()}, deadline);
      if (some.culprit) culprit = all[chosen[*some.culprit]];
      return some;
    });
  }
  if (!result.ok()) return result;

  context_->observer.log(Level::Debug,
                         fmt::format("{}: finals of {}, with contention {:.2f}",
                                     problem_->info().description, all.size(), result.contention));
  if (result.contention > kBusyContention && ++context_->busy_finals > 2) {
    context_->warn_once("busy",
                        "other programs are using these cores, so only large gains are accepted. "
                        "For the rest, tune again on a quiet machine with REPEAT_TUNE=True.");
  }
  apply(all, finalists, result.contention);
  select_challengers(0);
  challenger_gain_ = trials_s_ = 0;
  return result;
}

void Finals::apply(const std::vector<Candidate*>& entrants, const std::vector<Finalist>& finalists,
                   double contention) {
  std::map<const Candidate*, double> us;
  for (std::size_t i = 0; i < entrants.size(); ++i) {
    us[entrants[i]] = median(finalists[i].samples) * 1e6;
  }
  const std::vector<Winner>& earlier = records_->winners();
  // Measure the drift on the previous winner. A challenger was selected for its low time, so that
  // time is biased, and would bias the drift.
  const Candidate* const anchor = times_ ? earlier.front().candidate : nullptr;
  const double drift = anchor != nullptr ? us.at(anchor) * 1e-6 / anchor->seconds() : 1;
  candidates_->set_drift(drift);

  std::vector<Winner> winners;
  for (const std::size_t i : choose_winners(finalists, contention)) {
    const auto kept = std::ranges::find(earlier, entrants[i], &Winner::candidate);
    Winner& winner = winners.emplace_back(
        kept != earlier.end() ? *kept : Winner{{}, entrants[i]->tiling(), entrants[i]});
    winner.record.accuracy_class = entrants[i]->accuracy_class;
    winner.record.tiling = search::format_tiling(problem_->space(), winner.tiling);
    winner.record.tuned_us = us.at(entrants[i]);
  }

  FinalTimes times{.tuned_us = winners.front().record.tuned_us};
  const Candidate* const default_one = candidates_->default_candidate();
  if (default_one->ok()) {
    times.default_us =
        us.contains(default_one) ? us.at(default_one) : default_one->seconds() * drift * 1e6;
  }
  const Candidate* const incumbent = records_->incumbent();
  const bool had_incumbent = incumbent != nullptr && incumbent->ok() && incumbent != default_one;
  if (!had_incumbent && times.default_us) {
    times.before_us = *times.default_us;
  } else if (had_incumbent && us.contains(incumbent)) {
    times.before_us = us.at(incumbent);
  } else {
    // The baseline was not timed in these finals, so keep its ratio to the previous winner.
    times.before_us =
        times_ ? times_->before_us / times_->tuned_us * us.at(anchor) : times.tuned_us;
  }

  for (Candidate* one : entrants) {
    one->was_finalist = true;
    const double seconds = us.at(one) * 1e-6 / drift;
    if (times_) {
      candidates_->add_reading(*one, seconds);
    } else {
      candidates_->set_outcome(*one, search::Outcome::timed(seconds));
    }
  }
  records_->set_winners(std::move(winners));
  times_ = times;
}

}  // namespace aoe::tuner
