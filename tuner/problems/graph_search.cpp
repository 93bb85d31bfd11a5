// The choices hardly affect each other, so a greedy search is enough. It first tries all that the
// highest level would fuse, and then flips one choice at a time. A change is kept only if it wins
// by more than the noise.
#include "tuner/problems/graph_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "bank/bank.h"
#include "compiler/plan/bank_location.h"
#include "compiler/plan/banked_choices.h"
#include "compiler/plan/plan.h"
#include "tuner/measure/contention.h"
#include "tuner/measure/statistics.h"
#include "tuner/step/model_runner.h"

namespace aoe::tuner {
namespace {

/// The model under one set of choices, ready to run.
struct ModelBuild {
  graph::Choices choices;
  std::unique_ptr<runtime::Executable> program;
  double seconds = 0;
};

class GraphSearch {
 public:
  GraphSearch(const graph::Model& model, int level, compiler::Target target,
              const bank::Snapshot& snapshot, const support::Environment& environment,
              const support::Deadline& deadline)
      : model_(model),
        level_(level),
        threads_(target.threads),
        snapshot_(snapshot),
        runner_(model, level, std::move(target), environment, deadline),
        deadline_(deadline) {}

  /// The record has no tiling if there is nothing to choose, or the deadline came before anything
  /// was timed.
  bank::Record run(const std::function<void(std::int64_t trials)>& show) {
    bank::Record record{.state = bank::SearchState::CutShort};
    ModelBuild best;
    double gain = 1;
    const auto challenge = [&](graph::Choices choices) {
      choices = choices_at(level_, std::move(choices));
      if (choices == best.choices) return;
      ModelBuild challenger = build(std::move(choices));
      if (wins(challenger, best)) {
        gain *= best.seconds / challenger.seconds;
        best = std::move(challenger);
      }
      record.tiling = plan::format_choices(best.choices);
      record.tuned_us = best.seconds * 1e6;
      record.default_us = record.tuned_us * gain;
      show(++record.trials);
    };
    try {
      const graph::Choices usual = choices_at(level_, {});
      if (usual.empty()) return {.state = bank::SearchState::Finished};
      best = build(
          plan::with_banked_choices(model_.graph, {.level = level_}, snapshot_, threads_).choices);
      graph::Choices fused = choices_at(3, {});
      if (usual != fused) challenge(std::move(fused));
      // The choices are sorted by name, which puts fusion before layout.
      for (const auto& [name, taken] : usual) {
        if (deadline_.passed()) return record;
        graph::Choices changed = best.choices;
        changed[name] = !changed[name];
        challenge(std::move(changed));
      }
      record.state = bank::SearchState::Finished;
    } catch (const std::runtime_error&) {
      if (!deadline_.passed()) throw;
    }
    return record;
  }

  [[nodiscard]] const std::string& compiler() const { return runner_.compiler().identity(); }

 private:
  [[nodiscard]] graph::Choices choices_at(int level, graph::Choices given) const {
    graph::OptimizeOptions options = runner_.options(std::move(given));
    options.level = level;
    return plan::optimize_until(model_.graph, std::move(options), deadline_).choices;
  }

  ModelBuild build(graph::Choices choices) {
    choices = choices_at(level_, std::move(choices));
    const plan::Plan plan = runner_.plan(snapshot_, choices, entries_);
    for (const plan::PlannedKernel& entry : plan.entries) {
      if (keys_.insert(entry.key).second) entries_.push_back(entry);
    }
    return {std::move(choices), runner_.build(plan)};
  }

  bool wins(ModelBuild& challenger, ModelBuild& best) {
    constexpr std::size_t kLeastRounds = 3;
    constexpr std::size_t kEnoughRounds = 12;
    constexpr double kEnoughS = 0.6;
    constexpr double kClearlySlower = 1.02;
    const ContentionMeter meter;
    const double end_s = support::now_s() + kEnoughS;
    std::vector<double> ours;
    std::vector<double> theirs;
    // Each runs twice, because the other has just evicted its data from the caches.
    const auto warm_s = [&](const ModelBuild& one) {
      return std::min(runner_.time_s(*one.program), runner_.time_s(*one.program));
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

  const graph::Model& model_;
  int level_;
  int threads_;
  const bank::Snapshot& snapshot_;
  ModelRunner runner_;
  support::Deadline deadline_;
  std::vector<plan::PlannedKernel> entries_;
  std::set<std::string> keys_;  ///< Of the entries.
};

}  // namespace

void search_graphs(std::span<const graph::Model* const> models, int level, int threads,
                   const WorkloadOptions& options, const support::Environment& environment,
                   const Observer& observer) {
  constexpr const char* kTooShort = "the time budget is too short to search fusion and layout.";
  const double budget_s = options.time_budget_s.value_or(kLongestRunS);
  const bank::Location location =
      plan::locate_bank(environment, bank::Purpose::Tuning, options.chip);
  const bank::Snapshot snapshot(location);
  bank::Bank bank(location.folder);
  const double each_s = budget_s / 3 / static_cast<double>(models.size());
  for (std::size_t i = 0; i < models.size(); ++i) {
    if (options.deadline(budget_s / 3).passed()) {
      observer.log(Level::Warning, kTooShort);
      return;
    }
    const graph::Graph& graph = models[i]->graph;
    const support::Key key = plan::graph_key(graph, level, threads);
    const std::vector<bank::Match> known = snapshot.exact(key, {""});
    if (!known.empty() && known.front().record.state != bank::SearchState::Interrupted &&
        !environment.repeat_tune) {
      observer.log(
          Level::Info,
          "the bank holds this graph's fusion and layout. REPEAT_TUNE=True searches again.");
      continue;
    }
    const support::Deadline deadline = options.deadline(each_s * static_cast<double>(i + 1));
    GraphSearch search(*models[i], level, plan::target_for(options.chip, threads, environment),
                       snapshot, environment, deadline);
    bank::Record record = search.run([&](std::int64_t trials) {
      const double elapsed_s = support::now_s() - options.started_s;
      observer.progress({.elapsed_s = elapsed_s,
                         .left_s = budget_s - elapsed_s,
                         .trials = trials,
                         .activity = "fusion and layout"});
    });
    if (record.tiling.empty() && record.state == bank::SearchState::Finished) {
      observer.log(Level::Info, "this graph leaves no choice of fusion or layout.");
      continue;
    }
    if (record.tiling.empty()) {
      observer.log(Level::Warning, kTooShort);
      continue;
    }
    observer.log(
        Level::Info,
        fmt::format("fusion and layout: {} variants timed in the model, {:.3f} ms to {:.3f} ms.",
                    record.trials, record.default_us / 1e3, record.tuned_us / 1e3));
    record.key = key;
    record.op = "graph";
    record.description = fmt::format("fusion and layout of {} operators", graph.nodes.size());
    record.generator_version = compiler::kGeneratorVersion;
    record.compiler = search.compiler();
    if (options.interrupted()) record.state = bank::SearchState::Interrupted;
    std::vector<std::string> replaced;
    if (!known.empty() && !known.front().builtin) replaced.push_back(known.front().record.id);
    bank.store(std::move(record), replaced);
  }
}

}  // namespace aoe::tuner
