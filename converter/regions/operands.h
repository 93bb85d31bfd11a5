// Makes a node's operands fit each other at every size.
//
// ONNX lets two open sizes that are broadcast together be equal, or either of them be 1. A kernel
// must know which, so the host first expands the operand in doubt. That moves nothing if the sizes
// turn out to be equal.
#pragma once

#include <functional>

#include "converter/regions/values.h"

namespace aoe::regions {

/// Pairs of sizes that the operator requires to be equal, such as the depths of a product.
std::vector<std::pair<Extent, Extent>> required_equalities(const NodeDef& node,
                                                           const Values& values);

/// The positions of the inputs that the operator broadcasts together.
std::vector<std::size_t> broadcast_inputs(const NodeDef& node);
/// The shape that two broadcast to. A size is unknown where both are open and may differ.
PartialExtents broadcast_shape(const PartialExtents& a, const PartialExtents& b);

/// Has the host expand a value by a shape, and returns the result, which is known to have the
/// second shape.
using Expander =
    std::function<std::string(const std::string&, const Extents&, const PartialExtents&)>;

/// Replaces the inputs that are in doubt. Returns false, and changes nothing, if they are too light
/// to be worth a kernel.
bool expand_operands(NodeDef& node, const Values& values, const SizeSolver& sizes,
                     const Expander& expand);

}  // namespace aoe::regions
