#include "subgraph_dump/workload.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "frontend/aten/export_prediction/predict.h"
#include "frontend/aten/traced_graph/recorded_step.h"
#include "graph/analysis/bucket.h"
#include "graph/key.h"
#include "subgraph_dump/folder.h"

namespace aoe::dump {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_without_files(const fs::path& folder) {
  std::error_code ignored;
  const fs::directory_iterator entries(folder, ignored);
  const bool empty = entries == fs::directory_iterator{};
  for (const fs::directory_entry& entry : entries) {
    if (!has_recording(entry.path(), 0)) continue;
    throw std::invalid_argument(fmt::format("the folder {} holds no dump files, but {} does.",
                                            folder.string(), entry.path().string()));
  }
  throw std::invalid_argument(fmt::format(
      "the dump folder {} {}. Record a step in it with aoe dump or aoe.set_aoe().", folder.string(),
      empty ? "is empty: it holds no dump files" : "holds other files, but no dump"));
}

Dump read_usable(const fs::path& folder) {
  if (folder.empty()) {
    throw std::invalid_argument(
        "the dump path is empty. Name the folder given to aoe dump or aoe.set_aoe().");
  }
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  const bool missing = status.type() == fs::file_type::not_found;
  if (missing || (!error && !fs::is_directory(status))) {
    throw std::invalid_argument(
        fmt::format("the dump path {} {}. Name the folder given to aoe dump or aoe.set_aoe().",
                    folder.string(), missing ? "does not exist" : "is not a folder"));
  }
  Dump dump = read_dump(folder);
  if (!dump.operators.empty()) return dump;
  if (dump.input_errors.empty()) refuse_without_files(folder);
  constexpr std::size_t kMostShown = 5;
  const std::size_t bad = dump.input_errors.size();
  dump.input_errors.resize(std::min(bad, kMostShown));
  if (bad > kMostShown) dump.input_errors.push_back(fmt::format("and {} more.", bad - kMostShown));
  throw std::invalid_argument(fmt::format("the dump folder {} holds no usable operator file:\n  {}",
                                          folder.string(), fmt::join(dump.input_errors, "\n  ")));
}

/// Adds tasks to a workload, and merges those that have the same key.
class TaskCollector {
 public:
  explicit TaskCollector(Workload& workload) : workload_(workload) {
    for (const Task& task : workload.tasks) {
      tasks_.emplace(graph::make_key(task.subgraph, workload.threads).text(), tasks_.size());
    }
  }

  Task& add(const graph::Subgraph& subgraph, double calls, const std::set<std::string>& ops) {
    const std::string key = graph::make_key(subgraph, workload_.threads).text();
    const auto [entry, added] = tasks_.emplace(key, workload_.tasks.size());
    if (added) workload_.tasks.push_back({subgraph});
    Task& task = workload_.tasks[entry->second];
    task.calls += calls;
    for (const std::string& op : ops) {
      if (std::ranges::count(task.ops, op) == 0) task.ops.push_back(op);
    }
    return task;
  }

 private:
  Workload& workload_;
  std::map<std::string, std::size_t> tasks_;
};

void add_untunable(Workload& workload, const std::string& op, const std::string& reason,
                   double calls) {
  auto& known = workload.untunable;
  auto entry = std::ranges::find_if(
      known, [&](const Untunable& other) { return other.op == op && other.reason == reason; });
  if (entry == known.end()) entry = known.insert(entry, {op, reason});
  entry->calls += calls;
}

/// Fusion loses track of which call a node came from. So a task lists every ATen operator whose
/// nodes it all contains, which lets `--tune_ops_file` select it by those names.
void attribute_operators(const aten::LoweredOperators& lowered, Workload& workload) {
  for (Task& task : workload.tasks) {
    std::set<std::string> held;
    for (const graph::Node& node : task.subgraph.nodes) held.insert(node.name());
    for (const auto& [op, nodes] : lowered) {
      if (std::ranges::includes(held, nodes) && std::ranges::count(task.ops, op) == 0) {
        task.ops.push_back(op);
      }
    }
  }
}

void add_fused(const aten::Step& step, const aten::ChangingCalls& changing, double share,
               const ChoiceLookup& with_choices, Workload& workload) {
  const auto plan = [&](const aten::Region& region) {
    const graph::Optimized optimized = graph::optimize(
        region.graph, with_choices ? with_choices(region.graph, region.options, workload.threads)
                                   : region.options);
    add_tasks(workload, optimized, share);
    attribute_operators(region.lowered_operators, workload);
    std::vector<graph::TensorType> outputs;
    for (const graph::ValueId id : optimized.graph.outputs) {
      outputs.push_back(optimized.graph.type(id));
    }
    return outputs;
  };
  const auto note_refusals = [&](const aten::TracedGraph& traced,
                                 const aten::Partition& partition) {
    for (const auto& [event, reason] : partition.refusals) {
      const std::string& op = traced.events[event].call.op;
      if (!op.empty()) add_untunable(workload, op, reason, share);
    }
  };
  try {
    aten::partition_step(step, changing, plan, note_refusals);
  } catch (const std::exception& error) {
    workload.input_errors.push_back(
        fmt::format("a step's calls do not fit together, so some are left out: {}", error.what()));
  }
}

std::int64_t parameter_bytes(const Dump& dump) {
  double most = 0;
  for (const aten::Recording& recording : dump.recordings) {
    for (const aten::Step& step : recording.steps) {
      double bytes = 0;
      for (const aten::Storage& storage : step.storages) {
        if (storage.parameter) bytes += static_cast<double>(storage.bytes);
      }
      most = std::max(most, bytes);
    }
  }
  return static_cast<std::int64_t>(std::min(most, 0x1p62));
}

/// Returns the dump's workload with everything but its tasks.
Workload empty_workload(const Dump& dump, std::optional<aten::Mode> mode, bool cpu_calls) {
  // A rank that only coordinates the others may have used no GPU.
  const auto on_cuda = std::ranges::find_if(
      dump.operators, [](const OperatorFile& file) { return file.context.device == aten::kCuda; });
  const aten::Context& context =
      (on_cuda != dump.operators.end() ? *on_cuda : dump.operators.front()).context;
  Workload workload{mode.value_or(context.mode), context.threads, context.device, context.framework,
                    parameter_bytes(dump)};
  workload.input_errors = dump.input_errors;
  if (cpu_calls) workload.device = aten::kCpu;
  if (workload.device == context.device) workload.soc_version = context.soc_version;
  if (workload.device != aten::kCuda) return workload;
  if (mode == aten::Mode::Graph) {
    throw std::invalid_argument(
        "the step ran on CUDA, where backend=\"aoe\" runs one operator at a time. Use --for "
        "eager.");
  }
  workload.mode = aten::Mode::Eager;
  workload.threads = 1;
  return workload;
}

bool runs_on_device(const aten::Call& call, const Workload& workload) {
  return (aten::device_of(call) == aten::kCuda) == (workload.device == aten::kCuda);
}

std::variant<aten::Lowering, aten::Refusal> lower_for(const Workload& workload,
                                                      const aten::Call& call) {
  if (runs_on_device(call, workload)) return aten::lower_recorded(call);
  return aten::Refusal{workload.device == aten::kCuda
                           ? "it runs on the CPU, which --device_target CPU tunes"
                           : "it runs on cuda, not the CPU"};
}

/// Only one of the predicted exports will be converted, so a subgraph that several have counts
/// once.
void add_export(const aten::PredictedExport& predicted, Workload& workload) {
  const graph::Optimized optimized = graph::optimize(predicted.exported.graph);
  Workload model{.threads = workload.threads};
  add_tasks(model, optimized);
  attribute_operators(predicted.exported.lowered_operators, model);
  for (const graph::Piece& piece : optimized.pieces) {
    if (!piece.opaque) continue;
    add_untunable(model, piece.subgraph.nodes.back().name(),
                  "a dump does not show how it is exported; aoe --model tunes that", 1);
  }
  if (workload.tasks.empty()) workload.untunable = std::move(model.untunable);
  TaskCollector collector(workload);
  for (const Task& own : model.tasks) {
    Task& task = collector.add(own.subgraph, 0, {own.ops.begin(), own.ops.end()});
    task.calls = std::max(task.calls, own.calls);
    task.importance = std::max(task.importance, static_cast<double>(predicted.batch_ratio));
  }
}

}  // namespace

Workload read_workload(const fs::path& folder, std::optional<aten::Mode> mode, bool cpu_calls,
                       const ChoiceLookup& with_choices) {
  Dump dump = read_usable(folder);
  Workload workload = empty_workload(dump, mode, cpu_calls);

  std::map<int, std::int64_t> steps_of_rank;
  for (const OperatorFile& file : dump.operators) steps_of_rank[file.context.rank] = file.steps;
  double steps = 0;
  for (const auto& [rank, count] : steps_of_rank) steps += static_cast<double>(count);
  std::map<std::string, double> op_calls;
  for (const OperatorFile& file : dump.operators) {
    if (!runs_on_device(file.call, workload)) continue;
    op_calls[aten::base_name(file.call.op)] += static_cast<double>(file.calls) / steps;
  }

  const aten::ChangingCalls changing(dump.recordings);
  std::set<int> fused_ranks;
  if (workload.mode == aten::Mode::Graph) {
    for (const aten::Recording& recording : dump.recordings) {
      fused_ranks.insert(recording.context.rank);
      for (const aten::Step& step : recording.steps)
        add_fused(step, changing, 1 / steps, with_choices, workload);
    }
  }
  if (workload.mode == aten::Mode::Graph && workload.input_errors.empty()) {
    for (const auto& [rank, count] : steps_of_rank) {
      if (fused_ranks.contains(rank)) continue;
      workload.input_errors.push_back(fmt::format(
          "{} lacks the manifest of rank {}, so that rank's operators are not fused. Dump again.",
          folder.string(), rank));
    }
  }
  // A rank whose manifest is lost has no dataflow, so its calls are not fused in either mode.
  TaskCollector collector(workload);
  for (const OperatorFile& file : dump.operators) {
    if (fused_ranks.contains(file.context.rank)) continue;
    const double calls = static_cast<double>(file.calls) / steps;
    const auto lowered = lower_for(workload, file.call);
    if (const auto* refusal = std::get_if<aten::Refusal>(&lowered)) {
      add_untunable(workload, file.call.op, refusal->reason, calls);
      continue;
    }
    const std::vector<aten::Part>& parts = std::get<aten::Lowering>(lowered).parts;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      const graph::Subgraph& exact = parts[part].subgraph;
      const auto bucketed = changing.contains(file.call) ? graph::bucket_of(exact) : std::nullopt;
      Task& task = collector.add(bucketed ? bucketed->subgraph : exact, calls, {file.call.op});
      if (task.origin || workload.mode == aten::Mode::Graph) continue;
      const std::string op = aten::base_name(file.call.op);
      task.origin = aten::Origin{op, op_calls[op], file.call, part};
    }
  }
  workload.recordings = std::move(dump.recordings);
  return workload;
}

Workload inference_workload(const Workload& training, const std::function<bool()>& stop) {
  Workload workload{.mode = aten::Mode::Graph,
                    .threads = training.threads,
                    .device = training.device,
                    .parameter_bytes = training.parameter_bytes,
                    .input_errors = training.input_errors,
                    .soc_version = training.soc_version,
                    .for_inference = true};
  try {
    aten::predict_exports(training.recordings, [&](const aten::PredictedExport& predicted) {
      add_export(predicted, workload);
      return !stop || !stop();
    });
  } catch (const std::logic_error& error) {
    workload.input_errors.push_back(fmt::format(
        "a forward pass's calls do not fit together, so some are left out: {}", error.what()));
  }
  return workload;
}

void add_tasks(Workload& workload, const graph::Optimized& optimized, double calls) {
  const graph::Graph& graph = optimized.graph;
  TaskCollector collector(workload);
  for (const graph::Piece& piece : optimized.pieces) {
    if (piece.opaque || piece.runs_once) continue;
    std::set<std::string> ops;
    for (const std::size_t node : piece.nodes) ops.insert(graph.nodes[node].name());
    collector.add(piece.subgraph, calls, ops);
  }
  std::int64_t bytes = 0;
  for (const graph::ValueId id : graph.inputs) {
    if (graph.values[id].role != graph::Role::Constant) continue;
    bytes += graph.type(id).span_bytes();
  }
  workload.parameter_bytes = std::max(workload.parameter_bytes, bytes);
}

}  // namespace aoe::dump
