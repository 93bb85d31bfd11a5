// DynamicQuantizeLinear, MatMulInteger, and the operators into which ONNX Runtime fuses them.
// ConvInteger is with the other convolutions, and DynamicQuantizeLSTM with the recurrent layers.
#include <algorithm>
#include <utility>

#include "frontend/onnx/ops/quantized_operands.h"

namespace aoe::onnx {
namespace {

void dynamic_quantize_linear(NodeContext& op) {
  require(!op.builder.is_float64(op.float_input(0)), "the type float64 is not supported");
  const auto [bytes, scale, zero] = quantize_dynamically(op, op.input(0));
  op.builder.mark_dynamic_scale(scale);
  for (const ValueId id : {bytes, scale, zero}) op.output(id);
}

void mat_mul_integer(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId lhs = byte_input(op, 0);
  const ValueId rhs = byte_input(op, 1);
  require(b.rank(lhs) > 0 && b.rank(rhs) > 0, "it cannot multiply a scalar");
  std::vector operands{lhs, b.rank(rhs) == 1 ? unsqueeze(b, rhs, {1}) : rhs,
                       zero_point_input(op, 2, lhs, row_axis(b, lhs))};
  if (op.has(3)) operands.push_back(zero_point_input(op, 3, rhs, column_axis(b, rhs)));
  const std::size_t rank = std::max(b.rank(lhs), b.rank(operands[1]));
  for (ValueId& id : operands) {
    if (b.rank(id) > 0) id = b.with_rank(id, rank);
  }
  Dims left = b.shape(operands[0]);
  Dims right = b.shape(operands[1]);
  left.back() = right[rank - 2] = 1;
  const auto type = graph::contiguous(broadcast_shapes(left, right), DType::Int32);
  const ValueId sums = op.graph.add(Opcode::IntegerMatmul, operands, {}, {type}).front();
  // A vector loses the axis that it was given.
  Dims added;
  if (b.rank(lhs) == 1) added.push_back(static_cast<std::int64_t>(rank) - 2);
  if (b.rank(rhs) == 1) added.push_back(static_cast<std::int64_t>(rank) - 1);
  op.output(squeeze(b, sums, added));
}

/// Multiplies `x` by input 1, given the positions of that input's parameters and of the bias.
void scaled_mat_mul(NodeContext& op, const QuantizedTensor& x, std::size_t scale, std::size_t zero,
                    std::size_t bias) {
  ModelBuilder& b = op.builder;
  const ValueId bytes = byte_input(op, 1);
  const ParameterAxis axis = column_axis(b, bytes);
  const QuantizedTensor w{bytes, scale_input(op, scale, bytes, axis),
                          zero_point_input(op, zero, bytes, axis)};
  const ValueId y = op.apply_plain_rule("MatMul", {dequantized(b, x), dequantized(b, w)});
  if (!op.has(bias)) return op.output(y);
  require(b.shape(op.float_input(bias)) == Dims{b.shape(bytes).back()} && axis,
          "its bias must have one number for each column");
  op.output(b.map(Opcode::Add, {y, op.input(bias)}));
}

void dynamic_quantize_mat_mul(NodeContext& op) {
  scaled_mat_mul(op, quantize_dynamically(op, op.float_input(0)), 2, 3, 4);
}

void mat_mul_integer_to_float(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = byte_input(op, 0);
  // ONNX Runtime's fusion may list the scales in either order, and its kernel tells them by shape.
  std::size_t x_scale = 2;
  std::size_t w_scale = 3;
  const Dims first = b.shape(op.input(x_scale));
  const Dims second = b.shape(op.input(w_scale));
  if ((!first.empty() && first.back() > 1) || (second.size() > 1 && second[second.size() - 2] > 1))
    std::swap(x_scale, w_scale);
  scaled_mat_mul(op, {x, scale_input(op, x_scale, x, row_axis(b, x)), zero_point_input(op, 4, x)},
                 w_scale, 5, 6);
}

}  // namespace

void add_dynamic_quantization_rules(Rules& rules) {
  rules["DynamicQuantizeLinear"] = {dynamic_quantize_linear};
  rules["MatMulInteger"] = {mat_mul_integer};
  rules["com.microsoft.DynamicQuantizeMatMul"] = {dynamic_quantize_mat_mul};
  rules["com.microsoft.MatMulIntegerToFloat"] = {mat_mul_integer_to_float};
}

}  // namespace aoe::onnx
