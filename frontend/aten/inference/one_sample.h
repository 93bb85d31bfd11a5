// A graph for a batch, rewritten for a batch of 1.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace aoe::aten {

/// Follows the batch from the inputs, which have it along `axis`, through every reshape and
/// transpose. Only shapes are kept right: a constant that spans the batch becomes a new constant.
/// Nothing if some operator mixes the samples, which shows that this axis is not a batch.
std::optional<graph::Graph> for_one_sample(const graph::Graph& graph, std::int64_t batch,
                                           std::size_t axis);

}  // namespace aoe::aten
