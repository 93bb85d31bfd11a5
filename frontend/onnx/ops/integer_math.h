// Roots and powers of integers, without the loss of digits that float32 would cause.
#pragma once

#include "frontend/onnx/node_context.h"

namespace aoe::onnx {

/// The exact square root, rounded down, as int64.
ValueId integer_sqrt(ModelBuilder& b, ValueId x);
/// Raises an integer to a floating-point power, and truncates to the dtype of `x`. It is exact if
/// the exponent is an integer, or the constant 0.5.
ValueId integer_to_real_power(ModelBuilder& b, ValueId x, ValueId exponent);

}  // namespace aoe::onnx
