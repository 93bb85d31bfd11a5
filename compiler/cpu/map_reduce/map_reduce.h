// The map-reduce family: fused pointwise, broadcast and reduction chains. A reading guide:
//
//   chain.h      which axes are held and which swept, and what each pass computes
//   schedule.h   the knobs, and the tiles and tasks that follow from them
//   point.h      the chain's values at one vector of its domain
//   passes.h     the loops and stages around those
//   relayout.h   transposes for buffers in another layout
#pragma once

#include <memory>

#include "compiler/family.h"

namespace aoe::kernels {

/// Takes any subgraph with no heavy operator.
std::unique_ptr<Generator> make_map_reduce(const graph::Subgraph& subgraph, const Target& target);

}  // namespace aoe::kernels
