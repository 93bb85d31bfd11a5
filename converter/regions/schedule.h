// Orders a body's nodes so that they form few regions.
#pragma once

#include <vector>

#include "converter/regions/body.h"

namespace aoe::regions {

/// The values that a node reads in a run, in its branches too. In a region, it reads no constant
/// and no shape.
Names values_read(const RunNode& node, const Values& values, bool in_region);

/// Positions in `Body::nodes`, in an order in which they can run.
struct Stage {
  std::vector<std::size_t> nodes;
  bool is_region = false;
};

/// Leaves out the nodes that no result needs.
std::vector<Stage> schedule(const Body& body, const Values& values);

}  // namespace aoe::regions
