#include "frontend/aten/traced_graph/turns.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

namespace aoe::aten {
namespace {

/// Returns, for each call, the later calls that depend on it.
std::vector<std::set<std::size_t>> find_dependents(const std::vector<BoundCall>& events) {
  struct Use {
    std::optional<std::size_t> writer;
    std::vector<std::size_t> readers;
  };
  std::vector<std::set<std::size_t>> dependents(events.size());
  std::map<std::size_t, Use> uses;
  std::optional<std::size_t> refused;
  for (std::size_t i = 0; i < events.size(); ++i) {
    const auto depend_on = [&](std::optional<std::size_t> earlier) {
      if (earlier && *earlier != i) dependents[*earlier].insert(i);
    };
    for (const std::size_t storage : events[i].reads) {
      depend_on(uses[storage].writer);
      uses[storage].readers.push_back(i);
    }
    for (const std::size_t storage : events[i].writes) {
      depend_on(uses[storage].writer);
      for (const std::size_t reader : uses[storage].readers) depend_on(reader);
      uses[storage] = {i};
    }
    if (events[i].refusal) {
      depend_on(refused);
      refused = i;
    }
  }
  return dependents;
}

std::int64_t largest_storage(const std::set<std::size_t>& storages, const BoundGraph& bound_graph) {
  std::int64_t most = 0;
  for (const std::size_t storage : storages) {
    most = std::max(most, bound_graph.bases.at(storage).type.elements());
  }
  return most;
}

}  // namespace

std::vector<std::vector<std::size_t>> assign_turns(const BoundGraph& bound_graph) {
  const std::vector<BoundCall>& events = bound_graph.events;
  const std::vector<std::set<std::size_t>> dependents = find_dependents(events);
  std::vector<std::size_t> turns(events.size());
  // Whether a call has overtaken one of PyTorch's, as has all that it depends on. What
  // checkpointing recomputes does that, as it needs only the graph's inputs.
  std::vector<bool> early(events.size(), true);
  std::size_t pytorch_turn = 0;
  for (std::size_t i = 0; i < events.size(); ++i) {
    if ((turns[i] % 2 == 0) != events[i].refusal.has_value()) ++turns[i];
    if (events[i].refusal) pytorch_turn = turns[i];
    early[i] = turns[i] == 0 || (early[i] && turns[i] < pytorch_turn);
    for (const std::size_t next : dependents[i]) {
      turns[next] = std::max(turns[next], turns[i]);
      early[next] = early[next] && early[i];
    }
  }
  // Delay such a call, or the results of all layers would be held at once. Also delay a call that
  // writes more than it reads, such as a fill, so that it fuses with its reader.
  for (std::size_t i = events.size(); i-- > 0;) {
    if (events[i].refusal || dependents[i].empty() ||
        (!early[i] && largest_storage(events[i].writes, bound_graph) <=
                          largest_storage(events[i].reads, bound_graph))) {
      continue;
    }
    std::size_t latest = turns[*dependents[i].begin()];
    for (const std::size_t next : dependents[i]) latest = std::min(latest, turns[next]);
    turns[i] = latest % 2 == 0 ? latest - 1 : latest;
  }
  std::vector<std::vector<std::size_t>> calls;
  for (std::size_t i = 0; i < events.size(); ++i) {
    calls.resize(std::max(calls.size(), turns[i] + 1));
    calls[turns[i]].push_back(i);
  }
  return calls;
}

}  // namespace aoe::aten
