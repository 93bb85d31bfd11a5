// Runs consecutive layers on one band of their images at a time, so that what one layer writes is
// still in the cache when the next reads it. A band is some samples of a batch, or some rows of a
// single image.
#pragma once

#include <set>

#include "graph/choices.h"
#include "graph/graph.h"

namespace aoe::graph::passes {

struct Banded {
  Graph graph;
  std::set<ValueId> joined;  ///< The results of the concats that put bands together again.
};

/// Each run of layers with large activations is a site, which is split only if `chooser` says so.
/// Nothing is computed twice: a window that spans rows may only begin a run of row bands.
Banded split_into_bands(Graph graph, Chooser& chooser);

}  // namespace aoe::graph::passes
