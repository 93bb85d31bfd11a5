// Walks a prepared model, applies each node's rule, and inlines functions and branches.
#pragma once

#include <vector>

#include "frontend/onnx/definition.h"
#include "graph/model.h"

namespace aoe::onnx {

/// `shapes` has an entry for each of the graph's inputs. Throws `std::invalid_argument`, naming the
/// node that is refused, or its subclass `NeedsHost`. With `open`, the shapes stand for any sizes,
/// so no tensor is stored that only counts or repeats along an axis.
graph::Model translate(const ModelDef& model, const std::vector<Dims>& shapes, bool open = false);

}  // namespace aoe::onnx
