#include "frontend/onnx/ops/quantized_operands.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/quantization.h"

namespace aoe::onnx {
namespace {

/// Reshapes a scale or a zero point so that it broadcasts to the bytes.
ValueId shaped_parameter(ModelBuilder& b, ValueId given, ValueId bytes, ParameterAxis axis,
                         std::string_view what) {
  if (b.elements(given) == 1) return b.reshape(given, {});
  const Dims shape = b.shape(bytes);
  const Dims own = b.shape(given);
  if (axis && own == Dims{shape[*axis]}) return b.along(given, *axis, shape.size());
  // A batch of matrices may have parameters for each matrix.
  const auto broadcasts = [](std::int64_t size, std::int64_t whole) {
    return size == 1 || size == whole;
  };
  require(axis && *axis + 2 >= shape.size() && std::ranges::equal(own, shape, broadcasts) &&
              product(own, own.size() - 2) == own[*axis],
          fmt::format("a {} of shape {} does not fit a tensor of shape {}", what,
                      graph::shape_text(own), graph::shape_text(shape)));
  return given;
}

/// The greatest element of `x` or of -x, or 0 if that is greater. It keeps the axes.
ValueId extent_from_zero(ModelBuilder& b, ValueId x, bool negative) {
  if (negative) x = b.map(Opcode::Neg, {x});
  return b.map(Opcode::Relu,
               {b.graph.add(Opcode::Amax, {x}, {{"axes", axis_range(0, b.rank(x))}})});
}

}  // namespace

ParameterAxis row_axis(const ModelBuilder& b, ValueId operand) {
  return b.rank(operand) < 2 ? ParameterAxis{} : b.rank(operand) - 2;
}

ParameterAxis column_axis(const ModelBuilder& b, ValueId operand) {
  return b.rank(operand) < 2 ? ParameterAxis{} : b.rank(operand) - 1;
}

ValueId byte_input(NodeContext& op, std::size_t index) {
  const DType dtype = op.builder.dtype(op.input(index));
  require(graph::is_byte(dtype), fmt::format("its input {} is {}, and must be int8 or uint8",
                                             op.input_name(index), graph::dtype_name(dtype)));
  return op.input(index);
}

ValueId scale_input(NodeContext& op, std::size_t index, ValueId bytes, ParameterAxis axis) {
  require(!op.builder.is_float64(op.float_input(index)), "the type float64 is not supported");
  return shaped_parameter(op.builder, op.input(index), bytes, axis, "scale");
}

ValueId zero_point_input(NodeContext& op, std::size_t index, ValueId bytes, ParameterAxis axis) {
  ModelBuilder& b = op.builder;
  if (!op.has(index)) return b.filled({}, 0, b.dtype(bytes));
  require(b.dtype(op.input(index)) == b.dtype(bytes),
          fmt::format("its zero point {} must be {}, like its tensor", op.input_name(index),
                      graph::dtype_name(b.dtype(bytes))));
  return shaped_parameter(b, op.input(index), bytes, axis, "zero point");
}

ValueId dequantized(ModelBuilder& b, const QuantizedTensor& x) {
  return graph::dequantize(b.graph, x.bytes, x.scale, x.zero);
}

ValueId quantized(NodeContext& op, ValueId x, ValueId scale, ValueId zero) {
  return op.apply_plain_rule("QuantizeLinear", {x, scale, zero});
}

QuantizedTensor quantize_dynamically(NodeContext& op, ValueId x) {
  ModelBuilder& b = op.builder;
  const Dims shape = b.shape(x);
  const ValueId no_offset = b.filled({}, 0, DType::Uint8);
  if (b.elements(x) == 0)
    return {b.filled(shape, 0, DType::Uint8), b.filled({}, 1, DType::Float32), no_offset};
  x = b.with_rank(x, 1);
  const ValueId above = extent_from_zero(b, x, false);
  const ValueId below = extent_from_zero(b, x, true);
  const ValueId step = b.map(Opcode::Div, {b.map(Opcode::Add, {above, below}), b.number(255)});
  // ONNX's formula would divide zeros by zero. ONNX Runtime gives them a scale of 1.
  const ValueId scale = b.map(Opcode::Where, {step, step, b.number(1)});
  // The rule checks a constant scale, but it also reshapes the scale, which would split the chain.
  const auto to_bytes = [&](ValueId floats, ValueId zero) {
    return b.depends_on_input(x) ? graph::quantize(b.graph, floats, scale, zero)
                                 : quantized(op, floats, scale, zero);
  };
  const ValueId zero = to_bytes(below, no_offset);
  return {b.reshape(to_bytes(x, zero), shape), b.reshape(scale, {}), b.reshape(zero, {})};
}

ValueId through_floats(ModelBuilder& b, ValueId bytes,
                       const std::function<ValueId(ValueId)>& compute) {
  const ValueId one = b.filled({}, 1, DType::Float32);
  const ValueId zero = b.filled({}, 0, b.dtype(bytes));
  return graph::quantize(b.graph, compute(dequantized(b, {bytes, one, zero})), one, zero);
}

}  // namespace aoe::onnx
