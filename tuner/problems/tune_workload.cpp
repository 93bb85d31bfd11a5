// A run on a dump without `--for` has two parts. Once every subgraph of the training step has a
// record, it pauses for a smaller run on the subgraphs that converting the model will need.
#include "tuner/problems/tune_workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "compiler/plan/bank_location.h"
#include "runtime/device/compute_mode.h"
#include "tuner/loop.h"
#include "tuner/problems/select_tasks.h"
#include "tuner/problems/subgraph_problem.h"
#include "tuner/race/pytorch_racer.h"
#include "tuner/step/dump_step.h"
#include "tuner/step/in_place.h"
#include "tuner/step/model_step.h"
#include "tuner/step/remembered_step.h"

namespace aoe::tuner {
namespace {

/// The share of the budget that goes to the converted model's subgraphs.
constexpr double kInferenceShare = 0.15;
/// The limit on that share while a convolution or matmul among them has no record of its sizes.
constexpr double kLargestInferenceShare = 0.35;

/// No more of the budget is set aside for timing the whole step.
constexpr double kLargestStepShare = 0.35;

/// The problems of one workload, with all that the loop needs to tune them.
struct WorkloadRun {
  WorkloadRun(const dump::Workload& workload, const TaskSelection& selection,
              const bank::Location& location, const WorkloadOptions& options,
              const support::Environment& environment, const Observer& observer)
      : tools(workload, selection.target, options, environment, observer),
        context{.options = options,
                .observer = observer,
                .snapshot = bank::Snapshot(location),
                .bank_folder = location.folder,
                .repeat = environment.repeat_tune,
                .compile_jobs = tools.compiler.jobs(),
                .framework_release = workload.framework} {
    for (const dump::Task* task : selection.tasks) {
      problems.push_back(&subgraphs.emplace_back(*task, tools));
    }
    hooks.start_racer = [this] {
      return make_pytorch_racer(tools.options.python, tools.target.chip, tools.target.threads);
    };
    hooks.before_trials = [this](const support::Deadline& deadline) { tools.prepare(deadline); };
  }

  SubgraphTools tools;
  TuneContext context;
  std::deque<SubgraphProblem> subgraphs;
  std::vector<Problem*> problems;
  LoopHooks hooks;
};

/// Only for the costliest, as a source has tens of kilobytes and takes milliseconds to generate.
void add_sources(std::vector<JobReport>& rows, std::deque<SubgraphProblem>& subgraphs) {
  constexpr std::size_t kMostSources = 100;
  std::map<std::string, JobReport*> wanted;
  for (JobReport& row : std::span(rows).first(std::min(kMostSources, rows.size()))) {
    if (!row.tiling.empty()) wanted[row.key] = &row;
  }
  for (SubgraphProblem& problem : subgraphs) {
    const auto found = wanted.find(problem.info().key.text());
    if (found == wanted.end()) continue;
    const search::Tiling tiling =
        search::parse_tiling(problem.space(), found->second->tiling).value();
    found->second->source = problem.source_of(tiling).text();
  }
}

/// Selects contractions for whose sizes the bank has no record. It selects only one of each family
/// and sizes, because that one's record then serves the other variants.
auto first_contraction_of_its_sizes(const bank::Snapshot& snapshot) {
  return [&snapshot,
          seen = std::set<std::pair<std::string, graph::Dims>>{}](const Problem& problem) mutable {
    const graph::Node* heavy =
        graph::heavy_node(static_cast<const SubgraphProblem&>(problem).subgraph());
    if (heavy == nullptr || graph::kind_of(*heavy) != graph::OpKind::Contraction) return false;
    const ProblemInfo& info = problem.info();
    const std::vector<bank::Match> best = snapshot.lookup(info.key, info.accuracy_classes, 1);
    if (!best.empty() && best.front().source != bank::MatchKind::Nearest) return false;
    return seen.emplace(info.key.family, info.key.sizes).second;
  };
}

/// Tunes the subgraphs that `atc` will need, and ends within `left_s`. It has its own worker, as a
/// converted model uses another thread pool than training. Empty if the dump has no forward pass.
std::optional<InferenceReport> tune_inference_share(const dump::Workload& training,
                                                    bool training_searched, double left_s,
                                                    const bank::Location& location,
                                                    const WorkloadOptions& whole,
                                                    const support::Environment& environment,
                                                    const Observer& observer) {
  const double budget_s = whole.time_budget_s.value_or(kLongestRunS);
  WorkloadOptions options = whole;
  options.started_s = whole.clock();
  options.time_budget_s = std::min(kLargestInferenceShare * budget_s, left_s) / kOverrun;
  options.pool = runtime::Pool::Tbb;
  options.provisional = true;
  const support::Deadline end = options.deadline(*options.time_budget_s);
  const dump::Workload workload = dump::inference_workload(training, [&] { return end.passed(); });
  TaskSelection selection;
  try {
    selection = select_tasks(workload, options, environment, {});
  } catch (const std::invalid_argument&) {
    return std::nullopt;  // There is no forward pass, or the filter names no part of it.
  }
  const Observer relay{observer.log, [&](RunProgress progress) {
                         progress.left_s = left_s - progress.elapsed_s;
                         progress.elapsed_s += options.started_s - whole.started_s;
                         progress.activity += ", for inference";
                         observer.progress(progress);
                       }};
  WorkloadRun run(workload, selection, location, options, environment, relay);
  Loop loop(run.problems, run.context, run.hooks);
  // Repeating a finished run must end at once, even if its share did not reach every subgraph.
  if (!training_searched && loop.skipped_any()) {
    loop.leave_untuned("an earlier run has spent the share for inference");
  } else {
    // Without a budget, a search would delay the end of the run by minutes.
    loop.run_briefly(first_contraction_of_its_sizes(run.context.snapshot),
                     kInferenceShare * budget_s, whole.time_budget_s.has_value());
  }
  return InferenceReport{selection.target.threads, whole.clock() - options.started_s,
                         loop.reports()};
}

/// Null if the run has no whole to time. The report then says why, where a user would ask.
std::unique_ptr<WholeStep> whole_step_of(const dump::Workload& workload,
                                         const bank::Location& location,
                                         const support::Environment& environment, WorkloadRun& run,
                                         Report& report) {
  const WorkloadOptions& options = run.tools.options;
  const StepSetting setting{workload, run.tools.target, location, options, environment};
  if (options.shard && options.shard->count > 1) {
    report.not_timed = "a shard tunes only a part of it";
  } else if (!options.models.empty()) {
    return after_finals_in_place(make_model_step(setting), options.models, setting);
  } else if (workload.for_inference) {
    report.not_timed = "a dump does not hold the exported model; aoe --model times that";
  } else if (!workload.not_raced.empty()) {
    report.not_timed = workload.not_raced;
  } else if (!workload.input_errors.empty()) {
    report.not_timed = "a part of the dump could not be used";
  } else if (!workload.recordings.empty() && !workload.recordings.front().steps.empty()) {
    auto step = make_dump_step(workload, run.tools.target.threads, location, run.context);
    if (workload.mode != aten::Mode::Graph) return step;
    return after_finals_in_place(std::move(step), {compiled_step(workload)}, setting);
  }
  return nullptr;
}

void set_time_aside(WholeStep& step, WorkloadRun& run) {
  const double most_s = kLargestStepShare * run.tools.options.time_budget_s.value_or(kLongestRunS);
  // A step that cannot be timed within its share must not cost the search anything.
  run.hooks.reserved_s = [&step, most_s](const StepEstimate& estimate) {
    const double cost_s = step.cost_s(estimate);
    return cost_s > 1.5 * most_s ? 0 : std::min(cost_s, most_s);
  };
  run.hooks.after_survey = [&](const StepEstimate& estimate, const support::Deadline& deadline) {
    const ScopedTimer timer(run.context, run.context.spent.step_s);
    step.warm_up(estimate, deadline);
  };
}

/// The measuring worker and the racer are separate processes, so they must use the device in turn.
void take_turns_on_device(WorkloadRun& run) {
  run.hooks.free_device = [&run] { run.tools.runner.stop(); };
  const auto raced = std::ranges::count_if(
      run.problems, [](const Problem* problem) { return problem->info().origin.has_value(); });
  if (raced == 0) return;
  // A guess at loading PyTorch, and at each race.
  const double races_s =
      std::min(15 + 0.2 * static_cast<double>(raced),
               kLargestStepShare * run.tools.options.time_budget_s.value_or(kLongestRunS));
  run.hooks.reserved_s = [races_s, others = run.hooks.reserved_s](const StepEstimate& estimate) {
    return races_s + (others ? others(estimate) : 0);
  };
}

void start_racer_for_step(WorkloadRun& run) {
  const WorkloadOptions& options = run.tools.options;
  if (run.context.racer || !options.models.empty()) return;
  if (options.time_budget_s.value_or(kLongestRunS) > kLeastBudgetToRaceS) {
    run.context.racer = run.hooks.start_racer();
  }
}

void time_whole_step(WholeStep& step, const Loop& loop, WorkloadRun& run, Report& report) {
  const WorkloadOptions& options = run.tools.options;
  const std::filesystem::path& cache = run.tools.cache.folder();
  if (options.interrupted() || report.count(Status::Failed) > 0) return;
  if (loop.to_search() == 0 && !options.choices_changed) report.step = recall_step(cache, report);
  // A model that was timed on a busy machine may have kept a plan that loses.
  if (report.step && report.step->busy && !options.models.empty()) report.step.reset();
  if (report.step) return;

  const ScopedTimer timer(run.context, run.context.spent.step_s);
  const support::Deadline deadline =
      options.deadline(options.time_budget_s.value_or(kLongestRunS / kOverrun) * kOverrun - 0.05);
  run.context.observer.progress({.elapsed_s = options.clock() - options.started_s,
                                 .left_s = deadline.left_s(),
                                 .reached = loop.to_search(),
                                 .problems = loop.to_search(),
                                 .trials = report.trials(),
                                 .activity = "timing the whole step"});
  run.tools.runner.stop();
  start_racer_for_step(run);
  WholeStep::Result result = step.run(loop, report.subgraphs, deadline);
  if (auto* times = std::get_if<StepReport>(&result)) {
    report.step = std::move(*times);
  } else if (!options.interrupted()) {
    report.not_timed = std::get<std::string>(result);
  }
  if (options.tuning) remember_step(cache, report);
}

}  // namespace

Report tune_workload(const dump::Workload& workload, const WorkloadOptions& options,
                     const support::Environment& environment, const Observer& observer,
                     const std::function<void()>& before_work) {
  const bank::Location location =
      plan::locate_bank(environment, bank::Purpose::Tuning, options.chip);
  const TaskSelection selection = select_tasks(workload, options, environment, observer);
  if (before_work) before_work();
  WorkloadRun run(workload, selection, location, options, environment, observer);
  for (const std::string& warning : run.context.snapshot.warnings()) {
    observer.log(Level::Warning, warning);
  }
  const int compile_jobs = run.context.compile_jobs;
  if (environment.parallel_compiler > compile_jobs) {
    observer.log(Level::Warning, fmt::format("TE_PARALLEL_COMPILER={} is capped at {}, which is "
                                             "0.8 of the usable cores over the number of devices.",
                                             *environment.parallel_compiler, compile_jobs));
  }

  Report report = report_on(workload, selection, location);
  bool searches = false;
  if (options.include_inference && options.tuning) {
    run.hooks.after_first_records = [&](double left_s) {
      if (run.hooks.free_device) run.hooks.free_device();
      report.inference = tune_inference_share(workload, searches, left_s, location, options,
                                              environment, observer);
    };
  }
  const std::unique_ptr<WholeStep> step =
      whole_step_of(workload, location, environment, run, report);
  if (step) set_time_aside(*step, run);
  if (runtime::admits_one_process(options.chip)) take_turns_on_device(run);
  Loop loop(run.problems, run.context, run.hooks);
  searches = loop.to_search() > 0;
  if (step && searches && !run.hooks.free_device) start_racer_for_step(run);
  loop.run();
  report.subgraphs = loop.reports();
  if (step) time_whole_step(*step, loop, run, report);

  report.not_raced = workload.not_raced;
  report.compile_jobs = compile_jobs;
  report.seconds = options.clock() - options.started_s;
  report.interrupted = options.interrupted();
  report.spent = run.context.spent;
  if (options.report_sources) add_sources(report.subgraphs, run.subgraphs);
  if (report.trials() > 0) report.compiler = run.tools.compiler.identity();
  if (run.tools.peak_flops_per_s > 0) report.peak_gflops = run.tools.peak_flops_per_s / 1e9;
  return report;
}

}  // namespace aoe::tuner
