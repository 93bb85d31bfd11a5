// Stores a graph's choices (graph/choices.h) as a record in the bank, and reads them back.
#pragma once

#include <optional>
#include <string>

#include "bank/snapshot.h"
#include "graph/optimize.h"

namespace aoe::plan {

/// The key of a graph's choices. It covers only the heavy operators, so a graph that is predicted
/// from a dump has the key that it will have under `torch.compile`, whatever its inputs' layouts.
/// Nothing if the graph has no such operator, or uses buckets.
std::optional<support::Key> graph_key(const graph::Graph& graph,
                                      const graph::OptimizeOptions& options, int threads);

/// Formats choices as "site=yes site=no", which the record stores as its tiling.
std::string format_choices(const graph::Choices& choices);

/// Adds the banked choices for the sites that `options` leaves open.
graph::OptimizeOptions with_banked_choices(const graph::Graph& graph,
                                           graph::OptimizeOptions options,
                                           const bank::Snapshot& snapshot, int threads);

}  // namespace aoe::plan
