// Roots and powers of integers, without the loss of digits that float32 would cause.
#pragma once

#include "frontend/onnx/op.h"

namespace aoe::onnx {

/// The exact root, rounded down, as int64.
ValueId integer_sqrt(Draft& d, ValueId x);
/// An integer to a floating-point power, truncated to the type of `x`. It is exact where the
/// exponent is whole, or is the constant 0.5.
ValueId integer_to_real_power(Draft& d, ValueId x, ValueId exponent);

}  // namespace aoe::onnx
