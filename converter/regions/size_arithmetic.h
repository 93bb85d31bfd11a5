// Follows sizes through the nodes that compute shapes from shapes.
#pragma once

#include "converter/regions/values.h"

namespace aoe::regions {

struct FollowedSizes {
  onnx::ElementType type = 0;
  Dims shape;
  PartialExtents elements;
};

/// The elements of the node's first output, if it is a small tensor of which any are known.
std::optional<FollowedSizes> follow_sizes(const NodeDef& node, Values& values,
                                          const SizeSolver& sizes);

}  // namespace aoe::regions
