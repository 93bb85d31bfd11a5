// The choices hardly affect each other, so a greedy search is enough. One site's gain may be within
// the noise of the whole, so the search first takes all sites of a kind together, and then flips
// one at a time. A change is kept only if it wins by more than the noise.
#include "tuner/problems/graph_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "bank/bank.h"
#include "compiler/plan/bank_location.h"
#include "tuner/measure/contention.h"
#include "tuner/measure/statistics.h"
#include "tuner/step/model_runner.h"

namespace aoe::tuner {
namespace {

constexpr const char* kTooShort = "the time budget is too short to search fusion and layout.";

/// The model under one set of choices, ready to run.
struct ModelBuild {
  ModelParts parts;
  graph::Choices choices;
  WholeModel::Run run;
  double seconds = 0;
};

class GraphSearch {
 public:
  GraphSearch(ModelRunner& runner, const bank::Snapshot& snapshot,
              const support::Deadline& deadline, std::function<void(std::int64_t trials)> show)
      : runner_(runner), snapshot_(snapshot), deadline_(deadline), show_(std::move(show)) {}

  /// Throws `std::runtime_error` if the deadline passes. `best` and `record` then hold what it has.
  void run(ModelParts start) {
    best = build(std::move(start));
    graph::Choices given = best.choices;
    std::erase_if(given, [](const auto& choice) { return choice.first.starts_with("fuse_"); });
    fuses_ = challenge(with_fusion(given));

    given = best.choices;
    for (auto& [site, taken] : given) taken = taken || site.starts_with("bands:");
    challenge(given);

    // A change may bring up new sites. They are sorted by name, which puts layouts last.
    for (std::set<std::string> tried;;) {
      given = best.choices;
      const auto next = std::ranges::find_if(
          given, [&](const auto& choice) { return tried.insert(choice.first).second; });
      if (next == given.end()) break;
      next->second = !next->second;
      challenge(given);
    }
    record.state = bank::SearchState::Finished;
  }

  ModelBuild best;
  bank::Record record{.state = bank::SearchState::CutShort};

 private:
  /// Decides the open sites of fusion as the highest level would.
  [[nodiscard]] graph::Choices with_fusion(graph::Choices given) const {
    for (const auto& choice : choices_of(runner_.cut_with(given, 3))) {
      if (choice.first.starts_with("fuse_")) given.insert(choice);
    }
    return given;
  }

  bool challenge(const graph::Choices& given) {
    if (given == best.choices) return false;
    ModelParts parts = runner_.cut_with(fuses_ ? with_fusion(given) : given);
    if (!timed_.insert(choices_of(parts)).second || choices_of(parts) == best.choices) return false;
    ModelBuild challenger;
    try {
      challenger = build(std::move(parts));
    } catch (const std::invalid_argument&) {
      return false;  // No kernel computes one of its subgraphs.
    }
    const bool won = wins(challenger);
    if (won) {
      gain_ *= best.seconds / challenger.seconds;
      best = std::move(challenger);
    }
    record.tuned_us = best.seconds * 1e6;
    record.default_us = record.tuned_us * gain_;
    show_(++record.trials);
    return won;
  }

  ModelBuild build(ModelParts parts) {
    const Plans plans = runner_.plan(parts, snapshot_, known_);
    for (plan::PlannedKernel& kernel : kernels_of(plans)) {
      if (keys_.insert(kernel.key).second) known_.push_back(std::move(kernel));
    }
    ModelBuild built{.choices = choices_of(parts), .run = runner_.build(parts, plans)};
    built.parts = std::move(parts);
    built.seconds = time_s(built.run);
    return built;
  }

  bool wins(ModelBuild& challenger) {
    constexpr std::size_t kLeastRounds = 3;
    constexpr std::size_t kEnoughRounds = 12;
    constexpr double kEnoughS = 0.6;
    constexpr double kClearlySlower = 1.02;
    constexpr double kLongRunS = 0.05;
    const ContentionMeter meter;
    const double end_s = support::now_s() + kEnoughS;
    std::vector<double> ours;
    std::vector<double> theirs;
    // A short one runs twice, because the other has just evicted its data from the caches.
    const auto warm_s = [&](const ModelBuild& one) {
      const double first_s = time_s(one.run);
      return best.seconds > kLongRunS ? first_s : std::min(first_s, time_s(one.run));
    };
    do {
      ours.push_back(warm_s(challenger));
      theirs.push_back(warm_s(best));
    } while (!deadline_.passed() &&
             (ours.size() < kLeastRounds ||
              (std::ranges::min(ours) < kClearlySlower * std::ranges::min(theirs) &&
               (ours.size() < kEnoughRounds || support::now_s() < end_s))));
    challenger.seconds = median(ours);
    best.seconds = median(theirs);
    return beats(ours, theirs, meter.contention());
  }

  ModelRunner& runner_;
  const bank::Snapshot& snapshot_;
  support::Deadline deadline_;
  std::function<void(std::int64_t trials)> show_;
  std::vector<plan::PlannedKernel> known_;
  std::set<std::string> keys_;  ///< Of `known_`.
  std::set<graph::Choices> timed_;
  bool fuses_ = false;  ///< The highest level's fusion has won, so new sites get it too.
  double gain_ = 1;
};

bool has_been_searched(const ModelParts& parts, const bank::Snapshot& snapshot) {
  return std::ranges::all_of(parts, [&](const ModelPart& part) {
    if (!part.key || part.optimized.choices.empty()) return true;
    const std::vector<bank::Match> known = snapshot.exact(*part.key, {""});
    return !known.empty() && known.front().record.state != bank::SearchState::Interrupted;
  });
}

/// Returns whether a choice has changed.
bool search_model(ModelRunner& runner, const bank::Location& location, bool repeat,
                  const WorkloadOptions& options, const support::Deadline& deadline,
                  const Observer& observer) {
  const bank::Snapshot snapshot(location);
  GraphSearch search(runner, snapshot, deadline, [&](std::int64_t trials) {
    const double elapsed_s = support::now_s() - options.started_s;
    observer.progress({.elapsed_s = elapsed_s,
                       .left_s = options.time_budget_s.value_or(kLongestRunS) - elapsed_s,
                       .trials = trials,
                       .activity = "fusion and layout"});
  });
  graph::Choices earlier;
  try {
    ModelParts start = runner.cut(snapshot);
    earlier = choices_of(start);
    if (earlier.empty()) {
      observer.log(Level::Info, "this graph leaves no choice of fusion or layout.");
      return false;
    }
    if (!repeat && has_been_searched(start, snapshot)) {
      observer.log(
          Level::Info,
          "the bank holds this graph's fusion and layout. REPEAT_TUNE=True searches again.");
      return false;
    }
    search.run(std::move(start));
  } catch (const std::exception& error) {
    // If the cause keeps the subgraphs from being tuned too, the run fails there.
    if (!deadline.passed()) {
      observer.log(Level::Warning,
                   fmt::format("the search of fusion and layout has stopped: {}", error.what()));
    }
  }
  bank::Record& record = search.record;
  if (record.trials == 0) {
    if (deadline.passed()) observer.log(Level::Warning, kTooShort);
    return false;
  }
  const auto changed = std::ranges::count_if(search.best.choices, [&](const auto& choice) {
    const auto before = earlier.find(choice.first);
    return choice.second != (before != earlier.end() && before->second);
  });
  observer.log(Level::Info,
               fmt::format("fusion and layout: {} variants were timed whole, and {} of {} choices "
                           "changed.",
                           record.trials, changed, search.best.choices.size()));
  record.compiler = runner.compiler().identity();
  if (options.interrupted()) record.state = bank::SearchState::Interrupted;
  bank::Batch batch;
  record_choices(search.best.parts, record, snapshot, batch);
  bank::Bank(location.folder).store(batch);
  return search.best.choices != earlier;
}

}  // namespace

bool search_graphs(std::span<const WholeModel> models, int threads, const WorkloadOptions& options,
                   const support::Environment& environment, const Observer& observer) {
  const double share_s = options.time_budget_s.value_or(kLongestRunS) / 3;
  const bank::Location location =
      plan::locate_bank(environment, bank::Purpose::Tuning, options.chip);
  bool changed = false;
  for (std::size_t i = 0; i < models.size(); ++i) {
    if (options.deadline(share_s).passed()) {
      observer.log(Level::Warning, kTooShort);
      break;
    }
    const support::Deadline deadline =
        options.deadline(share_s * static_cast<double>(i + 1) / static_cast<double>(models.size()));
    ModelRunner runner(models[i], plan::target_for(options.chip, threads, environment),
                       options.pool, environment, deadline);
    changed |= search_model(runner, location, environment.repeat_tune, options, deadline, observer);
  }
  return changed;
}

}  // namespace aoe::tuner
