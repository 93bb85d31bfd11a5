// A graph's choices of fusion and layout, as a record in the bank.
#pragma once

#include <string>

#include "bank/snapshot.h"
#include "graph/optimize.h"

namespace aoe::plan {

/// They were timed in the whole graph, so they hold for no other.
support::Key graph_key(const graph::Graph& graph, int level, int threads);

/// "site=yes site=no", as a record's tiling.
std::string format_choices(const graph::Choices& choices);

/// Adds the banked choices for the sites that `options` leaves open.
graph::OptimizeOptions with_banked_choices(const graph::Graph& graph,
                                           graph::OptimizeOptions options,
                                           const bank::Snapshot& snapshot, int threads);

}  // namespace aoe::plan
