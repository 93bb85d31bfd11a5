#include "tuner/step/model_step.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <stdexcept>
#include <utility>

#include "tuner/measure/contention.h"
#include "tuner/step/record_editor.h"

namespace aoe::tuner {
namespace {

struct PlannedModel {
  PlannedModel(const ModelRunner& runner, const bank::Snapshot& snapshot)
      : parts(runner.cut(snapshot)), plans(runner.plan(parts, snapshot)) {}

  /// Whether it would run the same code.
  bool operator==(const PlannedModel& other) const {
    const auto body = [](const plan::PlannedKernel& entry) -> const auto& {
      return entry.source.body;
    };
    return std::ranges::equal(plans, other.plans, [&](const plan::Plan& a, const plan::Plan& b) {
      return a.program.steps == b.program.steps &&
             std::ranges::equal(a.entries, b.entries, {}, body, body);
    });
  }

  ModelParts parts;
  Plans plans;
};

/// On a busy machine, only the fastest of many rounds can show a loss, and only a large one.
bool has_lost(const StepRounds& rounds) {
  if (!rounds.busy()) return rounds.lost();
  const StepReport fastest = rounds.report();
  return rounds.before_ms.size() >= 5 && fastest.before_ms > 2 && fastest.gain() < 0.85;
}

class ModelStep final : public WholeStep {
 public:
  explicit ModelStep(const StepSetting& setting)
      : setting_(setting),
        options_(setting.options),
        build_s_(setting.build_cost_s(options_.models)),
        records_(setting) {}

  [[nodiscard]] double cost_s(const StepEstimate& estimate) const override {
    return 2 * (build_s_ + estimate.tuned_s) + step_rounds_s(4 * estimate.tuned_s, options_) +
           0.05 * static_cast<double>(estimate.unreached);
  }
  Result run(const Loop& loop, std::vector<JobReport>& rows,
             const support::Deadline& deadline) override;

 private:
  StepReport judge_model(const WholeModel& model, std::vector<JobReport>& rows,
                         const support::Deadline& deadline);
  [[nodiscard]] StepRounds time_whole(const WholeModel::Run& before, const WholeModel::Run& after,
                                      const support::Deadline& deadline) const;
  void restore_defaults(ModelRunner& runner, const PlannedModel& tuned, double ratio,
                        std::vector<JobReport>& rows);

  StepSetting setting_;
  const WorkloadOptions& options_;
  double build_s_;
  RecordEditor records_;
};

StepRounds ModelStep::time_whole(const WholeModel::Run& before, const WholeModel::Run& after,
                                 const support::Deadline& deadline) const {
  const double round_s = 2 * (time_s(before) + time_s(after));
  const double models = static_cast<double>(options_.models.size());
  const support::Deadline end = deadline.within(step_rounds_s(round_s * models, options_) / models);
  // Each runs twice, because the other has just evicted its data from the caches.
  const auto warm_ms = [&](const WholeModel::Run& run) {
    if (round_s < 2) run();
    return 1e3 * time_s(run);
  };
  StepRounds rounds;
  const ContentionMeter meter;
  do {
    rounds.before_ms.push_back(warm_ms(before));
    rounds.after_ms.push_back(warm_ms(after));
  } while (end.left_s() > round_s / 2);
  rounds.contention = setting_.target.chip.gpu ? 0 : meter.contention();
  return rounds;
}

void ModelStep::restore_defaults(ModelRunner& runner, const PlannedModel& tuned, double ratio,
                                 std::vector<JobReport>& rows) {
  const std::vector<plan::PlannedKernel> kernels = kernels_of(tuned.plans);
  std::vector<plan::PlannedKernel> defaults;
  for (const plan::PlannedKernel& kernel : kernels)
    defaults.push_back(with_tiling(kernel, setting_.target, ""));
  // A subgraph that has its neighbour's tiling needs a record of its own, and so a time.
  std::map<std::string, double> seconds;
  if (!setting_.target.chip.gpu) {
    const WholeModel::Run run =
        runner.build(tuned.parts, runner.plan(tuned.parts, records_.snapshot(), defaults));
    run();
    seconds = time_kernels_s(run);
  }
  for (std::size_t i = 0; i < defaults.size(); ++i) {
    const plan::PlannedKernel& kernel = defaults[i];
    if (kernel.source.body == kernels[i].source.body) continue;
    records_.replace(kernel, ratio, 1e6 * seconds[kernel.key] / static_cast<double>(kernel.calls),
                     rows);
  }
  records_.commit();
}

/// If the model loses, its choices go back to the defaults, and then, if it still does, its
/// tilings.
StepReport ModelStep::judge_model(const WholeModel& model, std::vector<JobReport>& rows,
                                  const support::Deadline& deadline) {
  // Once a loss has been seen it must be undone, even if that overruns the budget.
  const support::Deadline unlimited = options_.deadline(std::numeric_limits<double>::infinity());
  ModelRunner runner = setting_.runner_for(model, deadline);
  const PlannedModel untuned(runner, {});
  PlannedModel tuned(runner, records_.snapshot());
  const WholeModel::Run before = runner.build(untuned.parts, untuned.plans);
  const auto compare = [&](ModelRunner& builder) {
    if (tuned != untuned)
      return time_whole(before, builder.build(tuned.parts, tuned.plans), deadline);
    StepRounds rounds = time_whole(before, before, deadline);
    rounds.after_ms = rounds.before_ms;
    return rounds;
  };
  StepRounds rounds = compare(runner);
  if (!options_.tuning || !has_lost(rounds)) return rounds.report();

  const StepReport lost = rounds.report();
  ModelRunner undoer = setting_.runner_for(model, unlimited);
  const char* undone = "fusion and layout";
  if (choices_of(tuned.parts) != choices_of(untuned.parts)) {
    record_choices(untuned.parts,
                   {.tuned_us = 1e3 * lost.before_ms, .default_us = 1e3 * lost.before_ms},
                   records_.snapshot(), records_.changes());
    records_.commit();
    tuned = PlannedModel(undoer, records_.snapshot());
    if (!deadline.passed()) rounds = compare(undoer);
  }
  if (has_lost(rounds)) {
    undone = "tilings";
    restore_defaults(undoer, tuned, std::min(rounds.report().gain(), 0.999), rows);
    rounds.after_ms = rounds.before_ms;
  }
  StepReport report = rounds.report();
  report.note =
      fmt::format("As tuned, the model took {:.3f} ms, so the bank now has its default {}.",
                  lost.after_ms, undone);
  return report;
}

WholeStep::Result ModelStep::run(const Loop& loop, std::vector<JobReport>& rows,
                                 const support::Deadline& deadline) {
  if (!setting_.fits_in_memory(2)) return "this machine has too little memory for two copies of it";
  if (deadline.left_s() < build_s_) return kNoTimeForStep;
  records_.commit();
  // This puts the defaults into the kernel cache, for the untuned program.
  static_cast<void>(loop.cache_runners_up(0));
  StepReport report;
  try {
    for (const WholeModel& model : options_.models) {
      const StepReport times = judge_model(model, rows, deadline);
      report.before_ms += times.before_ms;
      report.after_ms += times.after_ms;
      report.busy |= times.busy;
      if (!times.note.empty()) report.note = times.note;
    }
  } catch (const std::exception& error) {
    std::string cause = error.what();
    if (cause.ends_with('.')) cause.pop_back();
    return deadline.passed() ? kNoTimeForStep : cause;
  }
  return report;
}

}  // namespace

std::unique_ptr<WholeStep> make_model_step(const StepSetting& setting) {
  return std::make_unique<ModelStep>(setting);
}

}  // namespace aoe::tuner
