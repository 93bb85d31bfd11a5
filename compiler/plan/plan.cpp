#include "compiler/plan/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "compiler/plan/banked_choices.h"
#include "compiler/plan/instruction_check.h"
#include "compiler/plan/loading.h"
#include "compiler/plan/program_builder.h"
#include "graph/key.h"

namespace aoe::plan {
namespace {

graph::Dims buffer_sizes(const graph::Graph& graph, const graph::Piece& piece) {
  graph::Dims bytes;
  for (const auto* ids : {&piece.inputs, &piece.outputs}) {
    for (const graph::ValueId id : *ids) {
      const auto& [type, role] = graph.values[id];
      if (role != graph::Role::Scalar) bytes.push_back(type.span_bytes());
    }
  }
  return bytes;
}

/// The names of the model's nodes that a piece computes, that of its heavy operator first.
std::vector<std::string> node_names(const graph::Graph& graph, const graph::Piece& piece) {
  std::vector<std::string> names;
  for (const std::size_t n : piece.nodes) {
    const graph::Node& node = graph.nodes[n];
    if (!node.label.name || std::ranges::count(names, *node.label.name) > 0) continue;
    names.insert(is_heavy(node) ? names.begin() : names.end(), *node.label.name);
  }
  return names;
}

std::vector<runtime::StepNote> step_notes(const graph::Optimized& optimized,
                                          std::span<const std::size_t> kernels,
                                          std::span<const PlannedKernel> entries) {
  std::vector<runtime::StepNote> of_kernels;
  for (const PlannedKernel& entry : entries)
    of_kernels.push_back({graph::op_name(entry.subgraph), graph::describe(entry.subgraph)});
  std::vector<runtime::StepNote> notes;
  for (std::size_t p = 0; p < kernels.size(); ++p) {
    if (optimized.pieces[p].runs_once) continue;
    notes.push_back(of_kernels[kernels[p]]);
    notes.back().nodes = node_names(optimized.graph, optimized.pieces[p]);
  }
  return notes;
}

void check_deadline(const support::Deadline& deadline) {
  if (deadline.passed()) throw std::runtime_error("there was no time to plan the graph.");
}

}  // namespace

graph::Optimized optimize_until(const graph::Graph& graph, graph::OptimizeOptions options,
                                const support::Deadline& deadline) {
  check_deadline(deadline);
  options.trace = [&, trace = options.trace](std::string_view pass, const graph::Graph& result) {
    if (trace) trace(pass, result);
    check_deadline(deadline);
  };
  return graph::optimize(graph, options);
}

Plan make_plan(const graph::Graph& graph, const graph::OptimizeOptions& options,
               const bank::Snapshot& snapshot, const compiler::Target& target,
               std::span<const PlannedKernel> known, const support::Deadline& deadline) {
  return make_plan(
      optimize_until(graph, with_banked_choices(graph, options, snapshot, target.threads),
                     deadline),
      options, snapshot, target, known, deadline);
}

Plan make_plan(const graph::Optimized& optimized, const graph::OptimizeOptions& options,
               const bank::Snapshot& snapshot, const compiler::Target& target,
               std::span<const PlannedKernel> known, const support::Deadline& deadline) {
  Plan plan;
  std::map<std::string, std::size_t> index_by_key;
  std::vector<std::size_t> kernels;
  std::vector<compiler::KernelGenerator> generators;  // One for each entry.
  std::set<std::string> unsupported;
  for (std::size_t p = 0; p < optimized.pieces.size(); ++p) {
    check_deadline(deadline);
    const graph::Subgraph& subgraph = optimized.pieces[p].subgraph;
    if (optimized.pieces[p].opaque) {
      unsupported.insert(graph::op_name(subgraph) + ": it is not a known operator");
      continue;
    }
    const auto [entry, added] = index_by_key.try_emplace(
        graph::make_key(subgraph, target.threads).text(), index_by_key.size());
    if (added) {
      plan.entries.push_back({subgraph, entry->first});
      try {
        generators.emplace_back(subgraph, checked_target(subgraph, target, plan.warnings));
      } catch (const std::invalid_argument& why) {
        unsupported.insert(graph::describe(subgraph) + ": " + why.what());
      }
    }
    kernels.push_back(entry->second);
    if (optimized.pieces[p].runs_once) continue;
    ++plan.entries[entry->second].calls;
    plan.buffer_bytes.push_back(buffer_sizes(optimized.graph, optimized.pieces[p]));
  }
  if (!unsupported.empty()) {
    throw std::invalid_argument(
        fmt::format("no kernel computes these:\n  {}", fmt::join(unsupported, "\n  ")));
  }
  std::vector<bool> reused(plan.entries.size());
  for (const PlannedKernel& earlier : known) {
    const auto same = index_by_key.find(earlier.key);
    if (same == index_by_key.end()) continue;
    plan.entries[same->second].selection = earlier.selection;
    plan.entries[same->second].source = earlier.source;
    reused[same->second] = true;
  }
  for (std::size_t i = 0; i < plan.entries.size(); ++i) {
    if (reused[i]) continue;
    check_deadline(deadline);
    PlannedKernel& entry = plan.entries[i];
    // Moving it here frees its space and its analysis after this entry.
    const compiler::KernelGenerator generator = std::move(generators[i]);
    entry.selection = select_tiling(entry.calls > 0 ? snapshot : bank::Snapshot{}, generator);
    entry.source = generator.generate(entry.selection.tiling);
  }
  plan.program = build_program(optimized, options, kernels, plan.entries);
  plan.program.notes = step_notes(optimized, kernels, plan.entries);
  for (const graph::ValueId id : optimized.graph.outputs)
    plan.outputs.push_back(optimized.graph.type(id));
  return plan;
}

runtime::Program load(const Plan& plan, const compiler::Target& target,
                      const toolchain::KernelCache& cache, const toolchain::Compiler& compiler,
                      const support::Deadline& deadline) {
  std::vector<KernelRequest> requests;
  requests.reserve(plan.entries.size());
  for (const PlannedKernel& entry : plan.entries)
    requests.push_back({&entry.subgraph, entry.selection, &entry.source});
  runtime::Program program = plan.program;
  std::size_t index = 0;
  for (toolchain::LoadedKernel& loaded :
       load_kernels(requests, target, cache, compiler, deadline)) {
    const graph::Subgraph& subgraph = plan.entries[index++].subgraph;
    if (!loaded.ok()) {
      throw std::runtime_error(fmt::format("cannot build the kernel for {}: {}",
                                           graph::describe(subgraph), loaded.error));
    }
    if (loaded.kernel) {
      program.kernels.push_back(std::move(*loaded.kernel));
    } else {
      program.images.push_back(std::move(loaded.image));
    }
  }
  return program;
}

}  // namespace aoe::plan
