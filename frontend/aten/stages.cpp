#include "frontend/aten/stages.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

namespace aoe::aten {
namespace {

/// For each call, the later ones that must not run before it.
std::vector<std::set<std::size_t>> find_followers(const std::vector<Binding>& events) {
  struct Use {
    std::optional<std::size_t> writer;
    std::vector<std::size_t> readers;
  };
  std::vector<std::set<std::size_t>> followers(events.size());
  std::map<std::size_t, Use> uses;
  std::optional<std::size_t> refused;
  for (std::size_t i = 0; i < events.size(); ++i) {
    const auto follow = [&](std::optional<std::size_t> earlier) {
      if (earlier && *earlier != i) followers[*earlier].insert(i);
    };
    for (const std::size_t storage : events[i].reads) {
      follow(uses[storage].writer);
      uses[storage].readers.push_back(i);
    }
    for (const std::size_t storage : events[i].writes) {
      follow(uses[storage].writer);
      for (const std::size_t reader : uses[storage].readers) follow(reader);
      uses[storage] = {i};
    }
    if (events[i].refusal) {
      follow(refused);
      refused = i;
    }
  }
  return followers;
}

std::int64_t elements_in(const std::set<std::size_t>& storages, const Bindings& bindings) {
  std::int64_t most = 0;
  for (const std::size_t storage : storages) {
    most = std::max(most, bindings.bases.at(storage).type.elements());
  }
  return most;
}

}  // namespace

std::vector<std::vector<std::size_t>> take_turns(const Bindings& bindings) {
  const std::vector<Binding>& events = bindings.events;
  const std::vector<std::set<std::size_t>> followers = find_followers(events);
  std::vector<std::size_t> turns(events.size());
  for (std::size_t i = 0; i < events.size(); ++i) {
    if ((turns[i] % 2 == 0) != events[i].refusal.has_value()) ++turns[i];
    for (const std::size_t next : followers[i]) turns[next] = std::max(turns[next], turns[i]);
  }
  // A call that makes more than it reads, such as a fill, waits for its reader, and fuses with it.
  for (std::size_t i = events.size(); i-- > 0;) {
    if (events[i].refusal || followers[i].empty() ||
        elements_in(events[i].writes, bindings) <= elements_in(events[i].reads, bindings)) {
      continue;
    }
    std::size_t latest = turns[*followers[i].begin()];
    for (const std::size_t next : followers[i]) latest = std::min(latest, turns[next]);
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
