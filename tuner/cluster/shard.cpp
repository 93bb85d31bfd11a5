#include "tuner/cluster/shard.h"

#include <algorithm>
#include <set>
#include <string>
#include <tuple>

#include "graph/analysis/cost.h"
#include "graph/key.h"

namespace aoe::tuner {
namespace {

/// The time to compile one candidate, which is most of a trial's time.
std::int64_t typical_compile_ms(const graph::Node* heavy) {
  if (heavy == nullptr) return 50;
  if (graph::kind_of(*heavy) == graph::OpKind::Attention) return 500;
  if (graph::kind_of(*heavy) != graph::OpKind::Contraction) return 130;
  return heavy->op == graph::Opcode::Matmul ? 150 : 400;
}

std::int64_t typical_trials(const graph::Subgraph& subgraph, std::optional<std::int64_t> most) {
  const bool pointwise = std::ranges::none_of(subgraph.nodes, [](const graph::Node& node) {
    return graph::is_heavy(node) || graph::kind_of(node) == graph::OpKind::Reduction;
  });
  // Most pointwise subgraphs are at their roofline from the start.
  const std::int64_t usual = graph::heavy_node(subgraph) != nullptr ? 100 : 25;
  return std::min<std::int64_t>(most.value_or(usual), pointwise ? 6 : 1000);
}

}  // namespace

std::int64_t expected_tuning_ms(const graph::Subgraph& subgraph,
                                std::optional<std::int64_t> max_trials) {
  // This uses integers, as machines that rounded differently would disagree about the split.
  const auto flops = static_cast<std::int64_t>(std::min(graph::flops(subgraph), 1e17));
  const std::int64_t call_us = flops / 100'000 + graph::buffer_bytes(subgraph) / 10'000;
  const graph::Node* heavy = graph::heavy_node(subgraph);
  const std::int64_t trials = typical_trials(subgraph, max_trials);
  // The reference, the finals and the race take about as long as this many calls.
  constexpr std::int64_t kCallsBesideTrials = 100;
  constexpr std::int64_t kCallsPerTrial = 6;
  return trials * typical_compile_ms(heavy) +
         call_us * (kCallsBesideTrials + trials * kCallsPerTrial) / 1000;
}

std::vector<const dump::Task*> share_of(std::span<const dump::Task* const> tasks, Shard shard,
                                        std::optional<std::int64_t> max_trials) {
  std::vector<std::tuple<std::int64_t, std::string, const dump::Task*>> longest_first;
  for (const dump::Task* task : tasks) {
    longest_first.emplace_back(expected_tuning_ms(task->subgraph, max_trials),
                               graph::make_key(task->subgraph, 1).text(), task);
  }
  std::ranges::sort(longest_first, std::greater{});

  std::vector<std::int64_t> loads(std::min(tasks.size(), static_cast<std::size_t>(shard.count)));
  std::set<const dump::Task*> ours;
  for (const auto& [cost, key, task] : longest_first) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += cost;
    if (lightest - loads.begin() == shard.index) ours.insert(task);
  }
  std::vector<const dump::Task*> share(tasks.begin(), tasks.end());
  std::erase_if(share, [&](const dump::Task* task) { return !ours.contains(task); });
  return share;
}

}  // namespace aoe::tuner
