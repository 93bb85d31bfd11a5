// Splitting a workload among runs that do not talk to each other.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "subgraph_dump/workload.h"

namespace aoe::tuner {

struct Shard {
  int index = 0;
  int count = 1;
  bool operator==(const Shard&) const = default;
};

/// A guess at how long the search takes. It is the same on every chip.
std::int64_t expected_tuning_ms(const graph::Subgraph& subgraph,
                                std::optional<std::int64_t> max_trials);

/// The shard's share of `tasks`, in their order. The shares have about equal expected times, and
/// depend on neither the order of `tasks`, nor the machine, nor the bank.
std::vector<const dump::Task*> share_of(std::span<const dump::Task* const> tasks, Shard shard,
                                        std::optional<std::int64_t> max_trials);

}  // namespace aoe::tuner
