// The types and shapes of what a host operator returns.
#pragma once

#include "converter/regions/values.h"

namespace aoe::regions {

struct HostType {
  onnx::ElementType type = 0;
  std::optional<PartialExtents> shape;
  /// No input has an open size, so the sizes hold for the reason that they were found.
  bool is_exact = false;
  std::optional<host::StaticType> items;  ///< For a sequence.
};

/// One for each of the node's outputs.
std::vector<HostType> host_types(const NodeDef& node, Values& values, SizeSolver& sizes);

/// What the tensors of two sequences have in common.
std::optional<host::StaticType> common_items(const std::optional<host::StaticType>& a,
                                             const std::optional<host::StaticType>& b);

}  // namespace aoe::regions
