#include "compiler/plan/program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "compiler/plan/choices.h"
#include "compiler/plan/loading.h"
#include "compiler/plan/wiring.h"
#include "graph/key.h"

namespace aoe::plan {
namespace {

graph::Dims spans_of(const graph::Graph& graph, const graph::Piece& piece) {
  graph::Dims bytes;
  for (const auto* ids : {&piece.inputs, &piece.outputs}) {
    for (const graph::ValueId id : *ids) {
      const auto& [type, role] = graph.values[id];
      if (role != graph::Role::Scalar)
        bytes.push_back(type.span() * graph::element_bytes(type.dtype));
    }
  }
  return bytes;
}

void check_deadline(const toolchain::Deadline& deadline) {
  if (deadline.passed()) throw std::runtime_error("there was no time to plan the graph.");
}

}  // namespace

graph::Optimized optimize_until(const graph::Graph& graph, graph::OptimizeOptions options,
                                const toolchain::Deadline& deadline) {
  check_deadline(deadline);
  options.trace = [&, trace = options.trace](std::string_view pass, const graph::Graph& result) {
    if (trace) trace(pass, result);
    check_deadline(deadline);
  };
  return graph::optimize(graph, options);
}

Plan make_plan(const graph::Graph& graph, const graph::OptimizeOptions& options,
               const bank::Snapshot& snapshot, const kernels::Target& target,
               std::span<const Entry> known, const toolchain::Deadline& deadline) {
  const graph::Optimized optimized = optimize_until(
      graph, with_banked_choices(graph, options, snapshot, target.threads), deadline);
  Plan plan;
  std::map<std::string, std::size_t> numbers;
  std::vector<std::size_t> kernels;
  std::set<std::string> refusals;
  for (std::size_t p = 0; p < optimized.pieces.size(); ++p) {
    check_deadline(deadline);
    const graph::Subgraph& subgraph = optimized.pieces[p].subgraph;
    if (optimized.pieces[p].opaque) {
      refusals.insert(graph::op_name(subgraph) + ": it is not a known operator");
      continue;
    }
    const auto [entry, added] =
        numbers.try_emplace(graph::make_key(subgraph, target.threads).text(), numbers.size());
    if (added) {
      plan.entries.push_back({subgraph, entry->first});
      if (const auto why = kernels::unsupported(subgraph, target))
        refusals.insert(graph::describe(subgraph) + ": " + *why);
    }
    kernels.push_back(entry->second);
    if (optimized.once[p]) continue;
    ++plan.entries[entry->second].calls;
    plan.buffer_bytes.push_back(spans_of(optimized.graph, optimized.pieces[p]));
  }
  if (!refusals.empty()) {
    throw std::invalid_argument(
        fmt::format("no kernel computes these:\n  {}", fmt::join(refusals, "\n  ")));
  }
  std::vector<bool> made(plan.entries.size());
  for (const Entry& earlier : known) {
    const auto same = numbers.find(earlier.key);
    if (same == numbers.end()) continue;
    plan.entries[same->second].selection = earlier.selection;
    plan.entries[same->second].source = earlier.source;
    made[same->second] = true;
  }
  for (std::size_t i = 0; i < plan.entries.size(); ++i) {
    if (made[i]) continue;
    check_deadline(deadline);
    Entry& entry = plan.entries[i];
    entry.selection =
        select_tiling(entry.calls > 0 ? snapshot : bank::Snapshot{}, entry.subgraph, target);
    entry.source = kernels::generate(entry.subgraph, target, entry.selection.tiling);
  }
  plan.program = wire(optimized, options, kernels, plan.entries);
  for (const graph::ValueId id : optimized.graph.outputs)
    plan.outputs.push_back(optimized.graph.type(id));
  return plan;
}

runtime::Program load(const Plan& plan, const kernels::Target& target,
                      const toolchain::KernelCache& cache, const toolchain::Compiler& compiler,
                      const toolchain::Deadline& deadline) {
  std::vector<Wanted> wanted;
  wanted.reserve(plan.entries.size());
  for (const Entry& entry : plan.entries)
    wanted.push_back({&entry.subgraph, entry.selection, &entry.source});
  runtime::Program program = plan.program;
  std::size_t index = 0;
  for (toolchain::Loaded& loaded : load_kernels(wanted, target, cache, compiler, deadline)) {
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
