#include "tuner/intake.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "compiler/plan/selection.h"
#include "graph/key.h"
#include "target/cores.h"
#include "tuner/budget.h"

namespace aoe::tuner {
namespace {

int usable_threads(int wanted, const Options& options, const Observer& observer) {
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

void keep_share(Intake& intake, const Options& options, const Observer& observer) {
  const std::size_t all = intake.tasks.size();
  const Shard shard = options.shard.value();
  intake.tasks = share_of(intake.tasks, shard, options.max_trials);
  if (shard.count == 1) return;
  observer.log(Level::Info,
               fmt::format("shard {}/{} has {} of the {} subgraphs; --shard 0/1 would take all.",
                           shard.index, shard.count, intake.tasks.size(), all));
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

[[noreturn]] void refuse_empty(const dump::Workload& workload, const Intake& intake) {
  constexpr std::size_t kMostShown = 20;
  std::string message = "there is nothing to tune";
  const char* cause =
      workload.for_inference
          ? ": the dump has no forward pass for --for inference to use. Record a step that calls a "
            "model with parameters, or tune its ONNX file with --model."
          : ": the dump records no computation.";
  message += intake.untuned.empty() ? cause : ":";
  for (std::size_t i = 0; i < std::min(intake.untuned.size(), kMostShown); ++i) {
    message += fmt::format("\n  {}: {}", intake.untuned[i].op, intake.untuned[i].reason);
  }
  if (intake.untuned.size() > kMostShown) {
    message += fmt::format("\n  and {} more", intake.untuned.size() - kMostShown);
  }
  for (const std::string& problem : workload.problems) message += "\n  " + problem;
  throw std::invalid_argument(message);
}

}  // namespace

Intake take_in(const dump::Workload& workload, const Options& options,
               const support::Environment& environment, const Observer& observer) {
  warn_of_other_chip(workload, options.chip.soc_version, observer);
  // `atc` converts for all usable cores, however many threads training had.
  const int threads = workload.for_inference ? target::usable_cores() : workload.threads;
  Intake intake{plan::target_for(options.chip, options.threads.value_or(threads), environment)};
  intake.target.threads = usable_threads(intake.target.threads, options, observer);
  std::map<std::pair<std::string, std::string>, double> left_out;
  std::multimap<double, const dump::Task*, std::greater<>> by_cost;
  std::set<std::string> used;
  const OpMatcher matcher(options.filter.value_or(OpFilter{}));
  for (const dump::Task& task : workload.tasks) {
    std::optional<std::string> reason = kernels::unsupported(task.subgraph, intake.target);
    if (options.filter && !passes(matcher, task, intake.target.threads, used)) {
      reason = "--tune_ops_file does not name it";
    }
    if (reason) {
      left_out[{graph::op_name(task.subgraph), *reason}] += task.calls;
    } else {
      by_cost.emplace(task.calls * estimate_s(task.subgraph, intake.target), &task);
    }
  }
  for (const auto& [cost, task] : by_cost) intake.tasks.push_back(task);
  for (const auto& [why, calls] : left_out)
    intake.untuned.push_back({why.first, why.second, calls});
  intake.untuned.insert(intake.untuned.end(), workload.untunable.begin(), workload.untunable.end());

  const OpFilter filter = options.filter.value_or(OpFilter{});
  for (const auto* entries : {&filter.names, &filter.types}) {
    for (const std::string& entry : *entries) {
      if (used.contains(entry)) continue;
      observer.log(Level::Warning,
                   fmt::format("--tune_ops_file names \"{}\", which matches no subgraph.", entry));
    }
  }
  if (intake.tasks.empty()) refuse_empty(workload, intake);
  if (options.shard) keep_share(intake, options, observer);
  return intake;
}

}  // namespace aoe::tuner
