// Walks a prepared model, applies each node's rule, and inlines functions and branches.
#pragma once

#include <vector>

#include "frontend/onnx/definition.h"
#include "graph/model.h"

namespace aoe::onnx {

/// `shapes` has an entry for each of the graph's inputs. Throws `std::invalid_argument`, naming the
/// node that is refused.
graph::Model translate(const ModelDef& model, const std::vector<Dims>& shapes);

}  // namespace aoe::onnx
