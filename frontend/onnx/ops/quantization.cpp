// QuantizeLinear and DequantizeLinear.
#include "graph/quantization.h"

#include <algorithm>

#include "frontend/onnx/node_context.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// Reads a scale or a zero point, which is per tensor, per axis or per block, so that it broadcasts
/// to the input.
ValueId quantization_parameter(NodeContext& op, std::size_t index) {
  ModelBuilder& b = op.builder;
  const Dims shape = b.shape(op.input(0));
  const ValueId given = op.input(index);
  const std::int64_t block = op.integer("block_size", 0);
  const std::int64_t listed_axis = op.integer("axis", 1);
  if (b.elements(given) == 1) return b.reshape(given, {});
  const std::int64_t axis = wrap_axis(listed_axis, shape.size());
  if (block == 0) {
    require(b.shape(given) == Dims{shape[axis]}, "it needs a scale for each slice along its axis");
    return b.along(given, axis, shape.size());
  }
  require(block > 0 && block <= graph::kMaxElements, "its block_size is out of range");
  Dims blocks = shape;
  blocks[axis] = (shape[axis] + block - 1) / block;
  require(b.shape(given) == blocks, "it needs a scale for each block");
  Dims times(shape.size(), 1);
  times[axis] = block;
  return graph::slice(op.graph, repeat(b, given, times, Repeat::Elements), axis, 0, shape[axis]);
}

ValueId zero_point(NodeContext& op, DType dtype) {
  if (!op.has(2)) return op.builder.filled({}, 0, dtype);
  require(op.builder.dtype(op.input(2)) == dtype, "its zero point has the wrong type");
  return quantization_parameter(op, 2);
}

/// Whether `graph::quantize` may take this scale.
bool is_usual(ModelBuilder& b, ValueId scale) {
  return b.depends_on_input(scale) ||
         (b.is_known(scale) && std::ranges::all_of(b.read_reals(scale), graph::is_usual_scale));
}

void quantize(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ElementType named = op.integer("output_dtype", 0);
  const DType unnamed = op.has(2) ? b.dtype(op.input(2)) : DType::Uint8;
  const DType dtype = named != 0 ? supported_dtype(named) : unnamed;
  require(dtype == DType::Int8 || dtype == DType::Uint8, "its result must be int8 or uint8");
  op.has("saturate");  // Ignored: it concerns only 8-bit floats.
  const ElementType precision = op.integer("precision", 0);
  require(precision != kDouble, "its precision is float64, which is not supported");
  const ValueId scale = quantization_parameter(op, 1);
  const DType quotient = precision != 0 ? supported_dtype(precision) : b.dtype(op.float_input(1));
  if (quotient == DType::Float32 && b.dtype(scale) == quotient && is_usual(b, scale)) {
    const ValueId x = b.cast(op.input(0), quotient);
    return op.output(graph::quantize(op.graph, x, scale, zero_point(op, dtype)));
  }
  ValueId y =
      b.map(Opcode::Round, {b.map(Opcode::Div, {op.input(0), scale}, quotient)}, DType::Float32);
  if (op.has(2)) y = b.map(Opcode::Add, {y, quantization_parameter(op, 2)});
  const double least = dtype == DType::Int8 ? -128 : 0;
  op.output(b.cast(b.map(Opcode::Hardtanh, {y, b.number(least), b.number(least + 255)}), dtype));
}

void dequantize(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ElementType named = op.integer("output_dtype", 0);
  require(named != kDouble && !b.is_float64(op.input(1)), "the type float64 is not supported");
  const DType dtype = named != 0 ? supported_dtype(named) : b.dtype(op.float_input(1));
  ValueId x = op.input(0);
  if (graph::is_byte(b.dtype(x))) {
    const ValueId scale = b.cast(quantization_parameter(op, 1), DType::Float32);
    const ValueId zero = zero_point(op, b.dtype(x));
    return op.output(b.cast(graph::dequantize(op.graph, x, scale, zero), dtype));
  }
  if (op.has(2)) x = b.map(Opcode::Sub, {x, quantization_parameter(op, 2)}, DType::Float32);
  op.output(b.map(Opcode::Mul, {x, quantization_parameter(op, 1)}, dtype));
}

}  // namespace

void add_quantization_rules(Rules& rules) {
  rules["DequantizeLinear"] = {dequantize, FloatInputs::Raw};
  rules["QuantizeLinear"] = {quantize, FloatInputs::Raw};
}

}  // namespace aoe::onnx
