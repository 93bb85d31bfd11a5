// Keeps a decoder's keys and values in place.
//
// An output that is concat(past, new) becomes concat(past, new, spare), of which the graph reads
// the first two parts. The runtime puts the past into that buffer, or finds it there from the last
// step, so the kernels that would copy `past` and `spare` are dropped.
#pragma once

#include <span>
#include <vector>

#include "graph/model.h"
#include "graph/optimize.h"
#include "runtime/om/interpreted.h"

namespace aoe::plan {

/// The outputs that are an input with more rows after it, where nothing else reads that input.
std::vector<runtime::om::Append> find_appends(const graph::Model& model);
/// `symbols` has the number of spare rows. They are new inputs, after all others.
void add_spare_rows(graph::Model& model, std::span<const runtime::om::Append> appends,
                    const graph::Dims& symbols);
void drop_copies_of_past(graph::Optimized& optimized, std::span<const runtime::om::Append> appends);

}  // namespace aoe::plan
