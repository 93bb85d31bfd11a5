#include "tuner/cluster/shard.h"

#include <algorithm>
#include <random>
#include <set>

#include "tests/catch.h"

namespace aoe::tuner {
namespace {

/// Matmuls of very different costs, and as many pointwise operators.
std::vector<dump::Task> mixed_tasks(std::mt19937& random) {
  std::vector<dump::Task> tasks;
  for (std::int64_t n = 1; n <= 60; ++n) {
    const std::int64_t width = std::int64_t{16} << (random() % 7);
    graph::Subgraph subgraph;
    const graph::ValueId x = subgraph.input(graph::contiguous({8 * n + 1, width}));
    const graph::ValueId y =
        n % 2 == 0 ? subgraph.add(graph::Opcode::Tanh, {x})
                   : subgraph.add(graph::Opcode::Matmul,
                                  {x, subgraph.input(graph::contiguous({width, width}))});
    subgraph.output(y, {width, 1});
    tasks.push_back({subgraph, 1});
  }
  return tasks;
}

}  // namespace

TEST_CASE("shards take each subgraph once, in any order, and are balanced") {
  std::mt19937 random{1};
  const std::vector<dump::Task> tasks = mixed_tasks(random);
  std::vector<const dump::Task*> order;
  order.reserve(tasks.size());
  for (const dump::Task& task : tasks) order.push_back(&task);
  const int count = GENERATE(1, 3, 8, 70);

  std::multiset<const dump::Task*> taken;
  std::vector<std::int64_t> loads;
  for (int index = 0; index < count; ++index) {
    // Each node may have ordered them by its own chip's speed.
    std::ranges::shuffle(order, random);
    std::int64_t& load = loads.emplace_back();
    for (const dump::Task* task : share_of(order, {index, count}, std::nullopt)) {
      taken.insert(task);
      load += expected_tuning_ms(task->subgraph, std::nullopt);
    }
  }
  CHECK(taken == std::multiset(order.begin(), order.end()));
  // Eight shards get three or four of the matmuls each, which the cheap rest cannot quite even out.
  if (count <= 8) CHECK(std::ranges::max(loads) * 100 <= std::ranges::min(loads) * 115);
}

}  // namespace aoe::tuner
