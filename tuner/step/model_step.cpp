#include "tuner/step/model_step.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <utility>

#include "compiler/plan/instruction_check.h"
#include "graph/key.h"
#include "tuner/measure/contention.h"
#include "tuner/measure/statistics.h"
#include "tuner/step/model_runner.h"

namespace aoe::tuner {
namespace {

/// Besides the winner and the default.
constexpr std::size_t kRunnersUp = 2;
constexpr std::size_t kInPlaceRounds = 11;
/// A kernel's finals took more rounds, so only a clear gain in place overrules them.
constexpr double kInPlaceGain = 1.02;

using Tilings = std::map<std::string, std::vector<std::string>>;

/// A subgraph's time in each round, with each of its tilings. The first is the bank's.
struct InPlaceTimes {
  std::vector<plan::PlannedKernel> kernels;
  std::vector<std::vector<double>> rounds;
};

class ModelStep final : public WholeStep {
 public:
  ModelStep(const dump::Workload& workload, const compiler::Target& target,
            const bank::Location& location, const WorkloadOptions& options,
            const support::Environment& environment)
      : workload_(workload),
        target_(target),
        location_(location),
        options_(options),
        environment_(environment) {
    for (const graph::Model* model : options.models) {
      build_s_ += 0.01 + 0.2e-3 * static_cast<double>(model->graph.nodes.size()) +
                  static_cast<double>(workload.parameter_bytes) / 0.5e9;
    }
    build_s_ += 0.004 * static_cast<double>(workload.tasks.size());
  }

  [[nodiscard]] double cost_s(const StepEstimate& estimate) const override {
    run_s_ = estimate.tuned_s;
    return whole_cost_s() + 0.05 * static_cast<double>(estimate.unreached) +
           (judges_in_place() ? in_place_cost_s() : 0);
  }
  Result run(const Loop& loop, std::vector<JobReport>& rows,
             const support::Deadline& deadline) override;

 private:
  [[nodiscard]] double whole_cost_s() const {
    return 2 * (build_s_ + run_s_) + step_rounds_s(4 * run_s_, options_);
  }
  [[nodiscard]] double in_place_cost_s() const {
    return (kRunnersUp + 2) * (build_s_ + (kInPlaceRounds + 1) * run_s_);
  }
  /// Each program has its own packed copy of the weights.
  [[nodiscard]] bool fits_in_memory(std::int64_t programs) const {
    return (programs + 1) * workload_.parameter_bytes <
           ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE) / 2;
  }
  [[nodiscard]] bool judges_in_place() const {
    constexpr double kLeastRunS = 0.5e-3;
    return options_.tuning && !target_.chip.gpu && run_s_ > kLeastRunS &&
           fits_in_memory(kRunnersUp + 2) &&
           in_place_cost_s() < 0.1 * options_.time_budget_s.value_or(kLongestRunS);
  }

  [[nodiscard]] plan::PlannedKernel with_tiling(plan::PlannedKernel kernel,
                                                const std::string& tiling) const;
  void time_in_place(ModelRunner& runner, const Tilings& tilings,
                     std::map<std::string, InPlaceTimes>& times) const;
  std::size_t judge_in_place(const Tilings& tilings, std::vector<JobReport>& rows,
                             const support::Deadline& deadline);
  StepRounds time_whole(ModelRunner& runner, const plan::Plan& untuned, const plan::Plan& tuned,
                        const support::Deadline& deadline) const;
  void restore_defaults(ModelRunner& runner, const plan::Plan& tuned, double ratio,
                        std::vector<JobReport>& rows);
  void replace_record(const plan::PlannedKernel& kernel, double ratio, double call_us,
                      std::vector<JobReport>& rows);
  void commit();

  const dump::Workload& workload_;
  const compiler::Target& target_;
  const bank::Location& location_;
  const WorkloadOptions& options_;
  const support::Environment& environment_;
  double build_s_ = 0;        ///< A guess, for one program of each model.
  mutable double run_s_ = 0;  ///< The latest estimate, for one run of each.
  bank::Snapshot snapshot_;
  bank::Batch changes_;
};

/// An empty `tiling` means the default.
plan::PlannedKernel ModelStep::with_tiling(plan::PlannedKernel kernel,
                                           const std::string& tiling) const {
  std::set<std::string> warnings;
  const compiler::KernelGenerator generator(
      kernel.subgraph, plan::checked_target(kernel.subgraph, target_, warnings));
  const auto parsed = tiling.empty() ? std::nullopt : generator.parse_tiling(tiling);
  kernel.selection = {parsed ? *parsed : generator.space().default_tiling()};
  kernel.source = generator.generate(kernel.selection.tiling);
  return kernel;
}

/// Program n gives every subgraph its nth tiling at once, so few programs are needed.
void ModelStep::time_in_place(ModelRunner& runner, const Tilings& tilings,
                              std::map<std::string, InPlaceTimes>& times) const {
  const plan::Plan tuned = runner.plan(snapshot_);
  std::vector<std::vector<plan::PlannedKernel>> variants(kRunnersUp + 2, tuned.entries);
  for (std::size_t i = 0; i < tuned.entries.size(); ++i) {
    const auto others = tilings.find(tuned.entries[i].key);
    if (others == tilings.end() || tuned.entries[i].calls == 0) continue;
    for (std::size_t n = 0; n < others->second.size(); ++n) {
      variants[n + 1][i] = with_tiling(tuned.entries[i], others->second[n]);
    }
    InPlaceTimes& own = times[others->first];
    own.kernels.clear();
    for (const auto& variant : variants) own.kernels.push_back(variant[i]);
    own.rounds.resize(variants.size(), std::vector<double>(kInPlaceRounds));
  }
  std::vector<ModelRunner::Stepwise> programs;
  for (const auto& variant : variants) {
    programs.push_back(runner.build_stepwise(runner.plan(snapshot_, {}, variant)));
    runner.time_kernels_s(programs.back());
  }
  // Weights that fit in the cache are there in a real run, and not after another program's.
  const bool warms = workload_.parameter_bytes < target_.chip.l3_bytes;
  const ContentionMeter meter;
  for (std::size_t round = 0; round < kInPlaceRounds; ++round) {
    for (std::size_t turn = 0; turn < programs.size(); ++turn) {
      runner.check_deadline();
      const std::size_t n = (round + turn) % programs.size();
      if (warms) runner.time_kernels_s(programs[n]);
      for (const auto& [key, seconds] : runner.time_kernels_s(programs[n])) {
        if (const auto own = times.find(key); own != times.end())
          own->second.rounds[n][round] += seconds;
      }
    }
  }
  if (meter.contention() > kBusyContention) throw std::runtime_error("the machine is busy");
}

/// Returns how many records it replaced.
std::size_t ModelStep::judge_in_place(const Tilings& tilings, std::vector<JobReport>& rows,
                                      const support::Deadline& deadline) {
  std::map<std::string, InPlaceTimes> times;
  try {
    for (const graph::Model* model : options_.models) {
      ModelRunner runner(*model, options_.opt_level, target_, environment_, deadline);
      time_in_place(runner, tilings, times);
    }
  } catch (const std::runtime_error&) {
    return 0;  // The finals stand.
  }
  std::size_t replaced = 0;
  for (const auto& [key, own] : times) {
    std::size_t best = 0;
    double best_ratio = 1 / kInPlaceGain;
    for (std::size_t n = 1; n < own.kernels.size(); ++n) {
      if (own.kernels[n].source.body == own.kernels[0].source.body) continue;
      const double ratio = time_ratio(own.rounds[n], own.rounds[0]);
      if (ratio < best_ratio && beats(own.rounds[n], own.rounds[0], 0)) {
        std::tie(best, best_ratio) = std::pair(n, ratio);
      }
    }
    if (best == 0) continue;
    replace_record(own.kernels[best], best_ratio, 0, rows);
    ++replaced;
  }
  commit();
  return replaced;
}

/// Lookup takes the record with the least time, so the new one gets that of the best so far, times
/// the `ratio` that was measured against it. A subgraph without a record needs its `call_us`.
void ModelStep::replace_record(const plan::PlannedKernel& kernel, double ratio, double call_us,
                               std::vector<JobReport>& rows) {
  const support::Key key = graph::make_key(kernel.subgraph, target_.threads);
  const std::vector<bank::Match> known =
      snapshot_.exact(key, plan::allowed_accuracy_classes(target_, key));
  if (known.empty() && call_us == 0) return;
  bank::Record record{.key = key,
                      .op = graph::op_name(kernel.subgraph),
                      .description = graph::describe(kernel.subgraph),
                      .tuned_us = call_us,
                      .default_us = call_us,
                      .state = bank::SearchState::Interrupted};
  if (!known.empty()) {
    record = known.front().record;
    record.tuned_us *= ratio;
    record.author = record.date = "";
  }
  record.accuracy_class = plan::name_of(kernel.source.properties.accuracy);
  record.tiling = kernel.source.tiling;
  record.generator_version = compiler::kGeneratorVersion;
  std::vector<std::string> replaced;
  for (const bank::Match& match : known) replaced.push_back(match.record.id);
  const auto row = std::ranges::find(rows, kernel.key, &JobReport::key);
  if (row != rows.end() && row->tuned_us) {
    row->tiling = record.tiling;
    row->tuned_us = record.tuned_us;
    if (row->status != Status::Added) row->status = Status::Updated;
  }
  changes_.add(std::move(record), std::move(replaced));
}

void ModelStep::commit() {
  if (changes_.empty()) return;
  bank::Bank(location_.folder).store(changes_);
  snapshot_ = bank::Snapshot(location_);
}

StepRounds ModelStep::time_whole(ModelRunner& runner, const plan::Plan& untuned,
                                 const plan::Plan& tuned, const support::Deadline& deadline) const {
  const auto before = runner.build(untuned);
  const auto after = runner.build(tuned);
  const double round_s = 2 * (runner.time_s(*before) + runner.time_s(*after));
  const double models = static_cast<double>(options_.models.size());
  const support::Deadline end = deadline.within(step_rounds_s(round_s * models, options_) / models);
  // Each runs twice, because the other has just evicted its data from the caches.
  const auto warm_ms = [&](const runtime::Executable& built) {
    if (round_s < 2) runner.time_s(built);
    return 1e3 * runner.time_s(built);
  };
  StepRounds rounds;
  const ContentionMeter meter;
  do {
    rounds.before_ms.push_back(warm_ms(*before));
    rounds.after_ms.push_back(warm_ms(*after));
  } while (end.left_s() > round_s / 2);
  rounds.contention = target_.chip.gpu ? 0 : meter.contention();
  return rounds;
}

void ModelStep::restore_defaults(ModelRunner& runner, const plan::Plan& tuned, double ratio,
                                 std::vector<JobReport>& rows) {
  std::vector<plan::PlannedKernel> defaults;
  for (const plan::PlannedKernel& entry : tuned.entries) defaults.push_back(with_tiling(entry, ""));
  // A subgraph that has its neighbour's tiling needs a record of its own, and so a time.
  std::map<std::string, double> seconds;
  if (!target_.chip.gpu) {
    ModelRunner::Stepwise program = runner.build_stepwise(runner.plan(snapshot_, {}, defaults));
    for (int run = 0; run < 2; ++run) seconds = runner.time_kernels_s(program);
  }
  for (std::size_t i = 0; i < defaults.size(); ++i) {
    const plan::PlannedKernel& kernel = defaults[i];
    if (kernel.calls == 0 || kernel.source.body == tuned.entries[i].source.body) continue;
    replace_record(kernel, ratio, 1e6 * seconds[kernel.key] / static_cast<double>(kernel.calls),
                   rows);
  }
  commit();
}

bool same_kernels(const plan::Plan& one, const plan::Plan& other) {
  const auto body = [](const plan::PlannedKernel& entry) -> const auto& {
    return entry.source.body;
  };
  return std::ranges::equal(one.entries, other.entries, {}, body, body);
}

WholeStep::Result ModelStep::run(const Loop& loop, std::vector<JobReport>& rows,
                                 const support::Deadline& deadline) {
  if (!fits_in_memory(2)) return "this machine has too little memory for two copies of it";
  if (deadline.left_s() < build_s_) return kNoTimeForStep;
  snapshot_ = bank::Snapshot(location_);
  const bool in_place = judges_in_place() && deadline.left_s() > in_place_cost_s() + whole_cost_s();
  const Tilings tilings = loop.cache_runners_up(in_place ? kRunnersUp : 0);
  StepReport report;
  if (in_place && !tilings.empty()) {
    const std::size_t replaced =
        judge_in_place(tilings, rows, deadline.within(deadline.left_s() - whole_cost_s()));
    if (replaced > 0) {
      report.note = fmt::format("Inside the model, another finalist won for {} of {} subgraphs.",
                                replaced, tilings.size());
    }
  }
  try {
    for (const graph::Model* model : options_.models) {
      ModelRunner runner(*model, options_.opt_level, target_, environment_, deadline);
      const plan::Plan untuned = runner.plan({});
      plan::Plan tuned = runner.plan(snapshot_);
      const StepRounds rounds = time_whole(runner, untuned, tuned, deadline);
      StepReport times = rounds.report();
      if (options_.tuning && rounds.lost() && !same_kernels(untuned, tuned)) {
        report.note = fmt::format(
            "With the tuned tilings the model took {:.3f} ms, so the bank now has its defaults.",
            times.after_ms);
        restore_defaults(runner, tuned, std::min(times.gain(), 0.999), rows);
        tuned = runner.plan(snapshot_);
        if (!same_kernels(untuned, tuned))
          times = time_whole(runner, untuned, tuned, deadline).report();
      }
      report.before_ms += times.before_ms;
      report.after_ms += same_kernels(untuned, tuned) ? times.before_ms : times.after_ms;
      report.busy |= times.busy;
    }
  } catch (const std::exception& error) {
    return deadline.passed() ? kNoTimeForStep : error.what();
  }
  return report;
}

}  // namespace

std::unique_ptr<WholeStep> make_model_step(const dump::Workload& workload,
                                           const compiler::Target& target,
                                           const bank::Location& location,
                                           const WorkloadOptions& options,
                                           const support::Environment& environment) {
  return std::make_unique<ModelStep>(workload, target, location, options, environment);
}

}  // namespace aoe::tuner
