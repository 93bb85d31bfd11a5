// Turns a file's sparse tensors into dense ones.
#pragma once

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

/// `indices` has a row-major position, or a row of coordinates, for each value. Throws
/// `std::invalid_argument` if they do not fit the shape.
TensorDef densified(const TensorDef& values, const TensorDef& indices, Dims shape);

}  // namespace aoe::onnx
