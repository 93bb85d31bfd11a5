// Inlines a model's functions, and gives each value a name of its own.
#pragma once

#include "converter/regions/values.h"

namespace aoe::regions {

/// Adds every value to `values`, the initializers as constants. Each node of the result has its
/// opset. The inputs keep their names. Throws `std::invalid_argument`.
onnx::GraphDef flatten(const onnx::ModelDef& model, Values& values);

}  // namespace aoe::regions
