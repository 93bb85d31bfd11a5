// Gives every value its strides in memory.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "graph/choices.h"
#include "graph/graph.h"

namespace aoe::graph::passes {

/// Images become channels-last, and other values follow their operands, unless another order saves
/// a copy for a view or an output. Adds the copies that are still needed. `outputs` has the strides
/// that each output must have, if any. Values that depend only on constants get the role
/// `Constant`, unless they have one of the `open_extents`. The operands of the concats in `joined`
/// have no views, so kernels write them in place.
Graph assign_layouts(const Graph& graph, const std::vector<std::optional<Dims>>& outputs,
                     Chooser& chooser, const std::set<std::int64_t>& open_extents,
                     const std::set<ValueId>& joined);

}  // namespace aoe::graph::passes
