// Stores a graph's choices of fusion and layout as a record in the bank, and reads them back.
#pragma once

#include <string>

#include "bank/snapshot.h"
#include "graph/optimize.h"

namespace aoe::plan {

/// The key of a graph's choices. They were timed in the whole graph, so the key covers all of it.
support::Key graph_key(const graph::Graph& graph, int level, int threads);

/// Formats choices as "site=yes site=no", which the record stores as its tiling.
std::string format_choices(const graph::Choices& choices);

/// Adds the banked choices for the sites that `options` leaves open.
graph::OptimizeOptions with_banked_choices(const graph::Graph& graph,
                                           graph::OptimizeOptions options,
                                           const bank::Snapshot& snapshot, int threads);

}  // namespace aoe::plan
