// The shapes that cannot be read off a rule's results: those with a quotient, and those that follow
// one formula at some sizes and another at others.
#pragma once

#include "converter/regions/values.h"

namespace aoe::regions {

struct ShapeAdvice {
  /// The rule's graph would be wrong at some sizes, so the host must run the node.
  bool needs_host = false;
  /// The first output's shape. A size that is unknown has a typical value in `typical`, if any.
  std::optional<PartialExtents> shape;
  Dims typical;
  /// Sizes that the outputs may have, besides the inputs'.
  Extents sizes;
  /// Sizes that must be at least 1.
  Extents positive;
  /// Sizes that must be equal.
  std::vector<std::pair<Extent, Extent>> equal;
};

/// The node's inputs have known ranks. It may rewrite the node to one that means the same.
ShapeAdvice advise(NodeDef& node, Values& values, const SizeSolver& sizes);

}  // namespace aoe::regions
