#include "tuner/problems/select_tasks.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "compiler/plan/instruction_check.h"
#include "compiler/plan/selection.h"
#include "graph/key.h"
#include "target/cores.h"
#include "tuner/problems/subgraph_problem.h"

namespace aoe::tuner {
namespace {

int usable_threads(int wanted, const WorkloadOptions& options, const Observer& observer) {
  const int cores = target::usable_cores();
  if (wanted <= cores) return wanted;
  observer.log(Level::Warning,
               fmt::format("{} {} threads, which is lowered to the {} usable cores. Records are "
                           "exact only for the thread count that they were tuned at, so train with "
                           "torch.set_num_threads({}).",
                           options.threads ? "--threads asks for" : "the dump was made with",
                           wanted, cores, cores));
  return cores;
}

/// Adds the filter's entries that match the task to `used`.
bool passes(const OpMatcher& filter, const dump::Task& task, int threads,
            std::set<std::string>& used) {
  const std::string key = graph::make_key(task.subgraph, threads).text();
  const std::set<std::string> matching = filter.matches(task, key);
  used.insert(matching.begin(), matching.end());
  return !matching.empty();
}

void keep_shard(TaskSelection& selected, const WorkloadOptions& options, const Observer& observer) {
  const std::size_t all = selected.tasks.size();
  const Shard shard = options.shard.value();
  selected.tasks = share_of(selected.tasks, shard, options.max_trials);
  if (shard.count == 1) return;
  observer.log(Level::Info,
               fmt::format("shard {}/{} has {} of the {} subgraphs; --shard 0/1 would take all.",
                           shard.index, shard.count, selected.tasks.size(), all));
}

void warn_of_other_chip(const dump::Workload& workload, const std::string& ours,
                        const Observer& observer) {
  if (workload.soc_version.empty() || workload.soc_version == ours) return;
  observer.log(
      Level::Warning,
      fmt::format("the dump was made on {}, and this machine is {}. The records will serve "
                  "only {}. Under Slurm, choose nodes with --constraint or --partition.",
                  workload.soc_version, ours, ours));
}

[[noreturn]] void refuse_empty(const dump::Workload& workload, const TaskSelection& selected) {
  constexpr std::size_t kMostShown = 20;
  std::string message = "there is nothing to tune";
  const char* cause =
      workload.for_inference
          ? ": the dump has no forward pass for --for inference to use. Record a step that calls a "
            "model with parameters, or tune its ONNX file with --model."
          : ": the dump records no computation.";
  message += selected.untuned.empty() ? cause : ":";
  for (std::size_t i = 0; i < std::min(selected.untuned.size(), kMostShown); ++i) {
    message += fmt::format("\n  {}: {}", selected.untuned[i].op, selected.untuned[i].reason);
  }
  if (selected.untuned.size() > kMostShown) {
    message += fmt::format("\n  and {} more", selected.untuned.size() - kMostShown);
  }
  for (const std::string& error : workload.input_errors) message += "\n  " + error;
  throw std::invalid_argument(message);
}

/// Keeps the search from starting with instructions that a plan would not use.
void drop_failing_features(TaskSelection& selected, const Observer& observer) {
  std::set<std::string> warnings;
  for (const dump::Task* task : selected.tasks) {
    compiler::Target checked = plan::checked_target(task->subgraph, selected.target, warnings);
    // All subgraphs are tuned for one instruction set. Each candidate is checked in any case.
    if (checked.chip.isa() == selected.target.chip.isa()) selected.target = std::move(checked);
  }
  for (const std::string& warning : warnings) observer.log(Level::Warning, warning);
}

}  // namespace

TaskSelection select_tasks(const dump::Workload& workload, const WorkloadOptions& options,
                           const support::Environment& environment, const Observer& observer) {
  warn_of_other_chip(workload, options.chip.soc_version, observer);
  // `atc` converts for all physical cores, however many threads training had.
  const int threads = workload.for_inference ? target::default_threads() : workload.threads;
  TaskSelection selected{
      plan::target_for(options.chip, options.threads.value_or(threads), environment)};
  selected.target.threads = usable_threads(selected.target.threads, options, observer);
  std::map<std::pair<std::string, std::string>, double> left_out;
  std::multimap<double, const dump::Task*, std::greater<>> by_cost;
  std::set<std::string> used;
  const OpMatcher matcher(options.filter.value_or(OpFilter{}));
  for (const dump::Task& task : workload.tasks) {
    std::optional<std::string> reason = compiler::unsupported(task.subgraph, selected.target);
    if (options.filter && !passes(matcher, task, selected.target.threads, used)) {
      reason = "--tune_ops_file does not name it";
    }
    if (reason) {
      left_out[{graph::op_name(task.subgraph), *reason}] += task.calls;
    } else {
      by_cost.emplace(task.calls * estimate_s(task.subgraph, selected.target), &task);
    }
  }
  for (const auto& [cost, task] : by_cost) selected.tasks.push_back(task);
  drop_failing_features(selected, observer);
  for (const auto& [why, calls] : left_out)
    selected.untuned.push_back({why.first, why.second, calls});
  selected.untuned.insert(selected.untuned.end(), workload.untunable.begin(),
                          workload.untunable.end());

  const OpFilter filter = options.filter.value_or(OpFilter{});
  for (const auto* entries : {&filter.names, &filter.types}) {
    for (const std::string& entry : *entries) {
      if (used.contains(entry)) continue;
      observer.log(Level::Warning,
                   fmt::format("--tune_ops_file names \"{}\", which matches no subgraph.", entry));
    }
  }
  if (selected.tasks.empty()) refuse_empty(workload, selected);
  if (options.shard) keep_shard(selected, options, observer);
  return selected;
}

Report report_on(const dump::Workload& workload, const TaskSelection& selected,
                 const bank::Location& location) {
  return {.soc_version = selected.target.chip.soc_version,
          .bank = location.folder,
          .framework = workload.framework,
          .mode = workload.mode,
          .for_inference = workload.for_inference,
          .threads = selected.target.threads,
          .untuned = selected.untuned,
          .input_errors = workload.input_errors};
}

std::optional<target::GpuApi> dumped_device(const dump::Workload& workload) {
  if (workload.device.starts_with("cuda")) return target::GpuApi::Cuda;
  if (workload.device.starts_with("cpu") || workload.device.empty()) return std::nullopt;
  throw std::invalid_argument(fmt::format(
      "the dump was made on {}, which AOE does not target. Record the step on the CPU or on CUDA.",
      workload.device));
}

void retarget(dump::Workload& workload, std::optional<target::GpuApi> api) {
  if (workload.device.starts_with("cuda") ? api == target::GpuApi::Cuda : !api) return;
  workload.soc_version.clear();
  for (dump::Task& task : workload.tasks) task.origin.reset();
  workload.not_raced = api == target::GpuApi::OpenCl
                           ? "PyTorch has no kernels for OpenCL"
                           : "the step was dumped on another kind of device";
}

}  // namespace aoe::tuner
