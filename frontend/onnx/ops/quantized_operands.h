// Reads the bytes, scales and zero points of the operators that take quantised tensors.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "frontend/onnx/node_context.h"

namespace aoe::onnx {

/// The scale and the zero point have rank 0, or the rank of the bytes.
struct QuantizedTensor {
  ValueId bytes = 0;
  ValueId scale = 0;
  ValueId zero = 0;
};

/// The axis along which a scale or a zero point may vary, if any.
using ParameterAxis = std::optional<std::size_t>;

/// The axis of the rows and that of the columns of a matmul's operand. A vector has neither.
ParameterAxis row_axis(const ModelBuilder& b, ValueId operand);
ParameterAxis column_axis(const ModelBuilder& b, ValueId operand);

/// An input that must be int8 or uint8.
ValueId byte_input(NodeContext& op, std::size_t index);
/// These two read input `index` as a parameter of `bytes`. A missing zero point is 0.
ValueId scale_input(NodeContext& op, std::size_t index, ValueId bytes, ParameterAxis axis = {});
ValueId zero_point_input(NodeContext& op, std::size_t index, ValueId bytes,
                         ParameterAxis axis = {});

ValueId dequantized(ModelBuilder& b, const QuantizedTensor& x);
/// Quantises float32 with one scale and one zero point, which gives the dtype.
ValueId quantized(NodeContext& op, ValueId x, ValueId scale, ValueId zero);
/// Quantises float32 to uint8 over its own range, as DynamicQuantizeLinear does.
QuantizedTensor quantize_dynamically(NodeContext& op, ValueId x);

/// Applies a rule that takes only floats to bytes, which float32 holds exactly. It rounds and
/// saturates the result. On CPUs, a pass removes the conversions around a pooling.
ValueId through_floats(ModelBuilder& b, ValueId bytes,
                       const std::function<ValueId(ValueId)>& compute);

}  // namespace aoe::onnx
