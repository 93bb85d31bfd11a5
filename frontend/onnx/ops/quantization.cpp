// Linear quantisation. What lies between a pair of these is computed in float32.
#include "frontend/onnx/ops/layout.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// A scale or zero point, which is given for the tensor, for each slice, or for each block.
ValueId quantization_parameter(Op& op, std::size_t index) {
  Draft& d = op.draft;
  const Dims shape = d.shape(op.input(0));
  const ValueId given = op.input(index);
  const std::int64_t block = op.integer("block_size", 0);
  const std::int64_t listed_axis = op.integer("axis", 1);
  if (d.elements(given) == 1) return d.reshape(given, {});
  const std::int64_t axis = axis_of(listed_axis, shape.size());
  if (block == 0) {
    require(d.shape(given) == Dims{shape[axis]}, "it needs a scale for each slice along its axis");
    return d.along(given, axis, shape.size());
  }
  require(block > 0 && block <= graph::kMaxElements, "its block_size is out of range");
  Dims blocks = shape;
  blocks[axis] = (shape[axis] + block - 1) / block;
  require(d.shape(given) == blocks, "it needs a scale for each block");
  Dims times(shape.size(), 1);
  times[axis] = block;
  return graph::slice(op.graph, repeated(d, given, times, Repeat::Elements), axis, 0, shape[axis]);
}

void quantize(Op& op) {
  Draft& d = op.draft;
  const ElementType named = op.integer("output_dtype", 0);
  const DType unnamed = op.has(2) ? d.dtype(op.input(2)) : DType::Uint8;
  const DType dtype = named != 0 ? supported_dtype(named) : unnamed;
  require(dtype == DType::Int8 || dtype == DType::Uint8, "its result must be int8 or uint8");
  op.has("saturate");  // It concerns only 8-bit floats.
  const ElementType precision = op.integer("precision", 0);
  require(precision != kDouble, "its precision is float64, which is not supported");
  const ValueId scale = quantization_parameter(op, 1);
  const DType quotient = precision != 0 ? supported_dtype(precision) : d.dtype(op.float_input(1));
  ValueId y =
      d.map(Opcode::Round, {d.map(Opcode::Div, {op.input(0), scale}, quotient)}, DType::Float32);
  if (op.has(2)) y = d.map(Opcode::Add, {y, quantization_parameter(op, 2)});
  const double least = dtype == DType::Int8 ? -128 : 0;
  op.output(d.cast(d.map(Opcode::Hardtanh, {y, d.number(least), d.number(least + 255)}), dtype));
}

void dequantize(Op& op) {
  Draft& d = op.draft;
  const ElementType named = op.integer("output_dtype", 0);
  require(named != kDouble && !d.is_float64(op.input(1)), "the type float64 is not supported");
  const DType dtype = named != 0 ? supported_dtype(named) : d.dtype(op.float_input(1));
  ValueId x = op.input(0);
  if (op.has(2)) x = d.map(Opcode::Sub, {x, quantization_parameter(op, 2)}, DType::Float32);
  op.output(d.map(Opcode::Mul, {x, quantization_parameter(op, 1)}, dtype));
}

}  // namespace

void add_quantization_rules(Rules& rules) {
  rules["DequantizeLinear"] = {dequantize, Floats::Inspected};
  rules["QuantizeLinear"] = {quantize, Floats::Inspected};
}

}  // namespace aoe::onnx
