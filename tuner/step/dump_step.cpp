#include "tuner/step/dump_step.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <utility>

#include "compiler/plan/banked_choices.h"
#include "compiler/plan/selection.h"
#include "frontend/aten/single_call/lower.h"
#include "frontend/aten/traced_graph/recorded_step.h"
#include "graph/key.h"
#include "subgraph_dump/format.h"
#include "subgraph_dump/step_keys.h"
#include "target/memory.h"
#include "tuner/measure/statistics.h"

namespace aoe::tuner {
namespace {

using nlohmann::json;

/// What the worker's Python needs to read a call, and to plan a kernel that is in the cache.
constexpr double kReplayCallS = 150e-6;
constexpr double kLoadKernelS = 0.005;
/// The first run also makes the data and checks each call, so it takes this much longer.
constexpr double kFirstRunFactor = 2.5;

/// The graphs that `torch.compile` would make of an eager step.
std::vector<aten::TracedGraph> predicted_graphs(const dump::Workload& workload,
                                                const aten::Step& step,
                                                const bank::Snapshot& snapshot, int threads) {
  const auto planner = [&](const aten::Region& region) {
    const graph::Graph optimized =
        graph::optimize(region.graph,
                        plan::with_banked_choices(region.graph, region.options, snapshot, threads))
            .graph;
    std::vector<graph::TensorType> outputs;
    for (const graph::ValueId id : optimized.outputs) outputs.push_back(optimized.type(id));
    return outputs;
  };
  std::vector<aten::TracedGraph> graphs;
  aten::partition_step(
      step, aten::ChangingCalls(workload.recordings), planner,
      [&](const aten::TracedGraph& traced, const aten::Partition&) { graphs.push_back(traced); });
  return graphs;
}

json describe_step(const aten::Step& step, const std::vector<aten::TracedGraph>& graphs) {
  json described{{"storages", json::array()},
                 {"calls", dump::to_json(aten::TracedGraph{.events = step.events}).at("calls")},
                 {"graphs", json::array()},
                 {"predicted", step.graphs.empty() && !graphs.empty()}};
  for (const auto& [bytes, parameter, kept] : step.storages) {
    described["storages"].push_back(json::array({bytes, parameter, kept}));
  }
  for (std::size_t i = 0; i < step.events.size(); ++i) {
    described["calls"][i]["in_optimizer"] = step.events[i].phase == aten::Phase::Optimizer;
  }
  for (const aten::TracedGraph& traced : graphs)
    described["graphs"].push_back(dump::to_json(traced));
  return described;
}

StepRounds parse_rounds(const json& reply) {
  static_cast<void>(reply.at("after_ms").at(0));  // Throws if there are none.
  StepRounds rounds{reply.at("before_ms").get<std::vector<double>>(),
                    reply.at("after_ms").get<std::vector<double>>(), reply.value("contention", 0.0),
                    reply.value("penalty_ms", 0.0)};
  rounds.before_ms.resize(rounds.after_ms.size());
  return rounds;
}

/// For each operator, how much longer its calls take with the overrides, those that fall back to
/// PyTorch included.
std::map<std::string, double> added_ms_by_operator(const json& reply) {
  std::map<std::string, double> added_ms;
  for (const auto& [op, times] : reply.at("operators").items()) {
    const StepRounds rounds = parse_rounds(times);
    added_ms[aten::base_name(op)] +=
        median(rounds.after_ms) + rounds.penalty_ms - median(rounds.before_ms);
  }
  return added_ms;
}

class DumpStep final : public WholeStep {
 public:
  DumpStep(const dump::Workload& workload, int threads, bank::Location location,
           TuneContext& context)
      : workload_(workload),
        step_(workload.recordings.front().steps.back()),
        threads_(threads),
        location_(std::move(location)),
        context_(context),
        calls_(step_.events.size()) {
    for (const aten::TracedGraph& traced : step_.graphs) calls_ += traced.events.size();
  }

  [[nodiscard]] double cost_s(const StepEstimate& estimate) const override;
  void warm_up(const StepEstimate& estimate, const support::Deadline& deadline) override;
  Result run(const Loop& loop, std::vector<JobReport>& rows,
             const support::Deadline& deadline) override;

 private:
  [[nodiscard]] bool compiled() const { return workload_.mode == aten::Mode::Graph; }
  /// Throws `std::runtime_error`, with the reason, if the step cannot be timed.
  json ask(int rounds, const support::Deadline& deadline);
  StepReport judge_graphs(const StepRounds& rounds);
  StepReport judge_overrides(const json& reply, std::vector<JobReport>& rows,
                             const support::Deadline& deadline);
  void leave_to_pytorch(const std::set<std::string>& ops, const StepRounds& rounds,
                        std::vector<JobReport>& rows) const;
  [[nodiscard]] bank::Verdict verdict_on(support::Key key, const StepRounds& rounds) const;

  const dump::Workload& workload_;
  const aten::Step& step_;
  int threads_;
  bank::Location location_;
  TuneContext& context_;
  std::size_t calls_;
  json described_;
  std::optional<double> framework_s_;  ///< Of the warm-up.
  std::string failure_;
};

double DumpStep::cost_s(const StepEstimate& estimate) const {
  if (!failure_.empty() || !context_.racer || !context_.racer->unusable().empty()) return 0;
  const double before_s = framework_s_.value_or(estimate.framework_s);
  // Without races, the sum for the framework is only a guess.
  const double saved_s = compiled() ? 0 : estimate.framework_s - estimate.tuned_s;
  const double after_s = std::max(before_s - saved_s, std::min(before_s, estimate.tuned_s));
  const double reading_s = kReplayCallS * static_cast<double>(calls_);
  double total_s = after_s + step_rounds_s(before_s + after_s, context_.options) +
                   kLoadKernelS * static_cast<double>(workload_.tasks.size()) + 0.05;
  if (compiled()) total_s += 4 * reading_s + 0.05 * static_cast<double>(estimate.unreached);
  // If the overrides lose, the step is timed again without some of them.
  if (!compiled() && before_s < 1.3 * after_s) total_s *= 2;
  return framework_s_ ? total_s : total_s + reading_s + kFirstRunFactor * before_s;
}

json DumpStep::ask(int rounds, const support::Deadline& deadline) {
  if (!failure_.empty()) throw std::runtime_error(failure_);
  if (!context_.racer || !context_.racer->ready(deadline.within(120)) || deadline.passed()) {
    const std::string unusable = context_.racer ? context_.racer->unusable() : "";
    throw std::runtime_error(unusable.empty() ? kNoTimeForStep : unusable);
  }
  if (described_.is_null()) {
    const bool predicts = compiled() && step_.graphs.empty();
    described_ = describe_step(
        step_,
        predicts ? predicted_graphs(workload_, step_, context_.snapshot, threads_) : step_.graphs);
  }
  const double round_s = 1.5 * framework_s_.value_or(0.01);
  const double seconds = step_rounds_s(round_s, context_.options);
  json reply =
      context_.racer->time_step({{"step", described_},
                                 {"compiled", compiled()},
                                 {"threads", threads_},
                                 {"most_bytes", target::usable_memory() / 3},
                                 {"rounds", seconds > 1.5 * round_s ? rounds : std::min(rounds, 1)},
                                 {"seconds", std::max(seconds - round_s, 0.0)},
                                 {"limit_seconds", 0.9 * deadline.left_s()}},
                                deadline);
  if (reply.contains("error")) throw std::runtime_error(failure_ = reply.value("error", ""));
  return reply;
}

/// The step may spend most of its time in operators that the estimate leaves out.
void DumpStep::warm_up(const StepEstimate& estimate, const support::Deadline& deadline) {
  const double share_s = 0.2 * context_.options.time_budget_s.value_or(kLongestRunS);
  if (kFirstRunFactor * estimate.framework_s > share_s || deadline.passed() || !context_.racer ||
      !context_.racer->ready(deadline.within(0))) {
    return;
  }
  try {
    // The time for this is part of what has been set aside.
    const double left_s = std::min(share_s + 1, deadline.left_s() + cost_s(estimate));
    const LoopOptions& options = context_.options;
    const json reply = ask(0, options.deadline(options.clock() - options.started_s + left_s));
    framework_s_ = reply.at("before_ms").at(0).get<double>() / 1e3;
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
}

WholeStep::Result DumpStep::run(const Loop& /*loop*/, std::vector<JobReport>& rows,
                                const support::Deadline& deadline) {
  json reply;
  StepRounds rounds;
  try {
    reply = ask(2, deadline);
    rounds = parse_rounds(reply);
    static_cast<void>(added_ms_by_operator(reply));
  } catch (const json::exception&) {
    return "the race worker's reply is garbled";
  } catch (const std::exception& error) {
    return error.what();
  }
  StepReport report = rounds.report();
  if (context_.tuning() && compiled() && reply.value("can_fall_back", true))
    report = judge_graphs(rounds);
  if (context_.tuning() && !compiled()) report = judge_overrides(reply, rows, deadline);
  report.left_out = reply.value("left_out", report.left_out);
  return report;
}

bank::Verdict DumpStep::verdict_on(support::Key key, const StepRounds& rounds) const {
  const StepReport times = rounds.report();
  // A step that has not lost keeps its graphs, as the difference may be noise.
  const double our_ms = rounds.lost() ? std::max(times.after_ms, times.before_ms)
                                      : std::min(times.after_ms, 0.999 * times.before_ms);
  return {.key = std::move(key),
          .tiling = "step",
          .framework = plan::kFramework,
          .release = workload_.framework,
          .framework_op = "step",
          .framework_us = times.before_ms * 1e3,
          .our_us = our_ms * 1e3};
}

/// The graphs of a step share one verdict, as they choose the layouts of each other's inputs.
StepReport DumpStep::judge_graphs(const StepRounds& rounds) {
  StepReport report = rounds.report();
  bank::Batch batch;
  for (const aten::TracedGraph& traced : step_.graphs) {
    const support::Key key = dump::compiled_graph_key(traced, threads_);
    const auto earlier = context_.snapshot.verdict(key, plan::kFramework, {""});
    if (rounds.lost() || (earlier && !earlier->won() && !rounds.busy())) {
      batch.add(verdict_on(key, rounds));
    }
  }
  if (batch.empty()) return report;
  bank::Bank(location_.folder).store(batch);
  if (!rounds.lost()) return report;
  report.note = fmt::format("Compiled, the step took {:.3f} ms, so its graphs stay with PyTorch.",
                            report.after_ms);
  report.after_ms = report.before_ms;
  return report;
}

/// Turns the operators' wins into ties.
void DumpStep::leave_to_pytorch(const std::set<std::string>& ops, const StepRounds& rounds,
                                std::vector<JobReport>& rows) const {
  const bank::Snapshot snapshot(location_);
  bank::Batch batch;
  std::set<std::string> keys;
  for (const dump::Task& task : workload_.tasks) {
    if (!task.origin || !ops.contains(task.origin->op)) continue;
    const support::Key key = graph::make_key(task.subgraph, threads_);
    keys.insert(key.text());
    for (const std::string& its_class : plan::allowed_accuracy_classes({})) {
      std::optional<bank::Verdict> verdict = snapshot.verdict(key, plan::kFramework, {its_class});
      if (!verdict || !verdict->won()) continue;
      verdict->our_us = verdict->framework_us;
      verdict->author = verdict->date = "";
      batch.add(std::move(*verdict));
    }
  }
  for (const std::string& op : ops) {
    if (std::ranges::count(dump::kUsuallyOverridden, op) == 0) continue;
    batch.add(verdict_on(dump::override_key(op), rounds));
  }
  bank::Bank(location_.folder).store(batch);
  for (JobReport& row : rows) {
    if (row.race && keys.contains(row.key)) row.race->won = false;
  }
}

/// A race shows neither what an override costs the calls that fall back, nor a kernel's effect on
/// its neighbours. So the operators whose own calls got slower go first, and then all the others.
StepReport DumpStep::judge_overrides(const json& reply, std::vector<JobReport>& rows,
                                     const support::Deadline& deadline) {
  StepRounds rounds = parse_rounds(reply);
  StepReport first = rounds.report();
  if (!rounds.lost()) return first;
  const double penalty_ms = rounds.penalty_ms;
  std::set<std::string> raced;
  for (const dump::Task& task : workload_.tasks) {
    if (task.origin) raced.insert(task.origin->op);
  }
  std::set<std::string> slower;
  for (const auto& [op, added_ms] : added_ms_by_operator(reply)) {
    if (added_ms > 0 && raced.contains(op)) slower.insert(op);
  }
  const auto note = [&](const std::string& outcome) {
    return fmt::format("With every kernel that won its race, the step could take {:.3f} ms. So {}.",
                       first.after_ms + penalty_ms, outcome);
  };
  leave_to_pytorch(slower, rounds, rows);
  try {
    if (!slower.empty()) rounds = parse_rounds(ask(2, deadline));
  } catch (const std::exception& error) {
    context_.observer.log(Level::Debug,
                          fmt::format("the step is not timed again: {}", error.what()));
  }
  StepReport report = rounds.report();
  report.note = note(fmt::format("these stay with PyTorch: {}", fmt::join(slower, ", ")));
  if (!rounds.lost()) return report;
  leave_to_pytorch(raced, rounds, rows);
  report.after_ms = report.before_ms;
  report.note = note("all of its operators stay with PyTorch");
  return report;
}

}  // namespace

std::unique_ptr<WholeStep> make_dump_step(const dump::Workload& workload, int threads,
                                          bank::Location location, TuneContext& context) {
  return std::make_unique<DumpStep>(workload, threads, std::move(location), context);
}

}  // namespace aoe::tuner
