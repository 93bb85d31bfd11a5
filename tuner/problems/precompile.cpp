#include "tuner/problems/precompile.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "compiler/plan/bank_location.h"
#include "compiler/plan/loading.h"
#include "graph/analysis/arithmetic.h"
#include "graph/analysis/cost.h"
#include "graph/key.h"
#include "tuner/problems/select_tasks.h"

namespace aoe::tuner {
namespace {

JobReport describe(const dump::Task& task, const compiler::Target& target,
                   const plan::Selection& selection) {
  JobReport row{.key = graph::make_key(task.subgraph, target.threads).text(),
                .op = graph::op_name(task.subgraph),
                .description = graph::describe(task.subgraph),
                .dtype = graph::arithmetic_dtype(task.subgraph),
                .calls = task.calls,
                .flops = graph::flops(task.subgraph),
                .bytes = graph::buffer_bytes(task.subgraph),
                .reason = selection.miss};
  if (selection.origin == plan::TilingOrigin::Exact) {
    row.status = Status::Skipped;
    row.tiling = selection.record->tiling;
    row.before_us = row.tuned_us = selection.record->tuned_us;
    if (selection.record->default_us > 0) row.default_us = selection.record->default_us;
  }
  return row;
}

}  // namespace

Report precompile(const dump::Workload& workload, const WorkloadOptions& options,
                  const support::Environment& environment, const Observer& observer,
                  const std::function<void()>& before_work) {
  const bank::Location location =
      plan::locate_bank(environment, bank::Purpose::Reuse, options.chip);
  const TaskSelection selected = select_tasks(workload, options, environment, observer);
  if (before_work) before_work();
  const compiler::Target& target = selected.target;
  const bank::Snapshot snapshot(location);
  // Going on would fill the cache with defaults, and report success.
  if (const auto faults = snapshot.warnings(); !faults.empty())
    throw std::invalid_argument(faults.front());
  const toolchain::Compiler compiler(environment, target.chip);
  const toolchain::KernelCache cache(environment, target.chip);
  const support::Deadline deadline =
      options.deadline(options.time_budget_s.value_or(std::numeric_limits<double>::infinity()));

  Report report = report_on(workload, selected, location);
  report.compile_jobs = compiler.jobs();
  std::vector<plan::KernelRequest> wanted;
  for (const dump::Task* task : selected.tasks) {
    if (deadline.passed()) {
      report.subgraphs.push_back(
          describe(*task, target, {.miss = "there was no time to compile it"}));
      continue;
    }
    // Eager mode uses the tiling that won its race, which need not be the fastest record.
    plan::Selection selection = plan::select_winner(snapshot, task->subgraph, target);
    if (!selection.miss.empty())
      selection = plan::select_tiling(snapshot, {task->subgraph, target});
    report.subgraphs.push_back(describe(*task, target, selection));
    wanted.push_back({&task->subgraph, std::move(selection)});
  }
  const std::vector<toolchain::LoadedKernel> loaded =
      plan::load_kernels(wanted, target, cache, compiler, deadline);
  std::size_t compiled = 0;
  std::size_t ready = 0;
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    compiled += static_cast<std::size_t>(loaded[i].compiled);
    ready += static_cast<std::size_t>(loaded[i].ok());
    if (!loaded[i].ok()) {
      report.subgraphs[i].status = deadline.passed() ? Status::Unreached : Status::Failed;
      report.subgraphs[i].reason = loaded[i].error;
    } else if (!loaded[i].cached) {
      throw std::invalid_argument(
          fmt::format("the kernel cache {} cannot be written. Set XDG_CACHE_HOME to move it.",
                      cache.folder().string()));
    }
  }
  observer.log(Level::Info, fmt::format("{} kernels are in {}; {} were compiled just now.", ready,
                                        cache.folder().string(), compiled));
  report.interrupted = options.interrupted();
  report.seconds = report.spent.compile_s = support::now_s() - options.started_s;
  return report;
}

}  // namespace aoe::tuner
