// The QLinear operators of ONNX and of ONNX Runtime's domain, com.microsoft.
//
// Each one dequantises its inputs, applies the float operator's rule, and quantises the result.
// That is the form of a QDQ model, so the same pass gives both their integer kernels.
#include <algorithm>

#include "frontend/decompositions/pointwise.h"
#include "frontend/onnx/ops/quantized_operands.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

/// A version of ONNX in which ReduceMean's axes are an attribute, and Gemm multiplies matrices.
constexpr std::int64_t kQLinearOpset = 13;

/// Reads `bytes` with the scale and the zero point that follow input `index`.
QuantizedTensor qlinear_tensor(NodeContext& op, std::size_t index, ValueId bytes,
                               ParameterAxis axis = {}) {
  return {bytes, scale_input(op, index + 1, bytes, axis),
          zero_point_input(op, index + 2, bytes, axis)};
}

ValueId qlinear_floats(NodeContext& op, std::size_t index) {
  return dequantized(op.builder, qlinear_tensor(op, index, byte_input(op, index)));
}

/// Quantises `y` with the scale at `index` and the zero point after it. Without a zero point, the
/// result has the dtype of the first input.
ValueId qlinear_result(NodeContext& op, ValueId y, std::size_t index) {
  const ValueId like = byte_input(op, op.has(index + 1) ? index + 1 : 0);
  require(op.builder.elements(op.input(index)) == 1 &&
              (!op.has(index + 1) || op.builder.elements(like) == 1),
          "its result must have one scale and one zero point");
  return quantized(op, y, scale_input(op, index, like), zero_point_input(op, index + 1, like));
}

/// An int32 bias counts in units of the product of the operands' scales.
ValueId qlinear_bias(NodeContext& op, std::size_t index, ValueId x_scale, ValueId w_scale) {
  ModelBuilder& b = op.builder;
  require(b.dtype(op.input(index)) == DType::Int32, "its bias must be int32");
  if (b.rank(w_scale) > 0) w_scale = b.reshape(w_scale, {b.elements(w_scale)});
  const ValueId unit = b.map(Opcode::Mul, {x_scale, w_scale});
  return b.map(Opcode::Mul, {op.input(index), unit}, DType::Float32);
}

/// Applies `compute` to the first input, with the channels on axis 1.
void on_image(NodeContext& op, bool channels_last, const std::function<ValueId(ValueId)>& compute) {
  const ValueId x = byte_input(op, 0);
  if (!channels_last) return op.output(compute(x));
  const std::size_t rank = op.builder.rank(x);
  require(rank > 2, "its input is not an image");
  Dims inwards = axis_range(0, rank);
  Dims outwards = inwards;
  std::rotate(inwards.begin() + 1, inwards.end() - 1, inwards.end());
  std::rotate(outwards.begin() + 1, outwards.begin() + 2, outwards.end());
  op.output(graph::permute(op.graph, compute(graph::permute(op.graph, x, inwards)), outwards));
}

void qlinear_conv(NodeContext& op, bool channels_last) {
  ModelBuilder& b = op.builder;
  require(b.rank(byte_input(op, 3)) > 2, "its filter must have 1, 2 or 3 spatial axes");
  on_image(op, channels_last, [&](ValueId image) {
    const QuantizedTensor x = qlinear_tensor(op, 0, image);
    const QuantizedTensor w = qlinear_tensor(op, 3, op.input(3), 0);
    std::vector operands{dequantized(b, x), dequantized(b, w)};
    if (op.has(8)) operands.push_back(qlinear_bias(op, 8, x.scale, w.scale));
    return qlinear_result(op, op.apply_rule("Conv", operands, kQLinearOpset), 6);
  });
}

void qlinear_mat_mul(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId lhs = byte_input(op, 0);
  const ValueId rhs = byte_input(op, 3);
  const std::vector operands{dequantized(b, qlinear_tensor(op, 0, lhs, row_axis(b, lhs))),
                             dequantized(b, qlinear_tensor(op, 3, rhs, column_axis(b, rhs)))};
  op.output(qlinear_result(op, op.apply_plain_rule("MatMul", operands), 6));
}

/// Without a scale for the result, that is float32.
void qlinear_gemm(NodeContext& op) {
  ModelBuilder& b = op.builder;
  require(b.rank(byte_input(op, 3)) == 2, "it multiplies matrices");
  const QuantizedTensor x = qlinear_tensor(op, 0, byte_input(op, 0));
  const QuantizedTensor w = qlinear_tensor(op, 3, op.input(3), op.flag("transB") ? 0 : 1);
  require(!op.has("beta"), "its attribute beta is not supported");
  std::vector operands{dequantized(b, x), dequantized(b, w)};
  if (op.has(6))
    operands.push_back(times(b, qlinear_bias(op, 6, x.scale, w.scale), op.real("alpha", 1)));
  const ValueId y = op.apply_rule("Gemm", operands, kQLinearOpset);
  op.output(op.has(7) ? qlinear_result(op, y, 7) : y);
}

/// Its inputs are `count` quantised tensors, and then the result's scale and zero point.
Rule qlinear_rule(std::string_view name, std::size_t count) {
  return {[=](NodeContext& op) {
    std::vector<ValueId> operands;
    for (std::size_t i = 0; i < count; ++i) operands.push_back(qlinear_floats(op, 3 * i));
    op.output(qlinear_result(op, op.apply_rule(name, operands, kQLinearOpset), 3 * count));
  }};
}

Rule qlinear_pool_rule(std::string_view name) {
  return {[=](NodeContext& op) {
    on_image(op, op.flag("channels_last"), [&](ValueId image) {
      const ValueId x = dequantized(op.builder, qlinear_tensor(op, 0, image));
      return qlinear_result(op, op.apply_rule(name, {x}, kQLinearOpset), 3);
    });
  }};
}

void qlinear_softmax(NodeContext& op) {
  const ValueId y = op.apply_rule("Softmax", {qlinear_floats(op, 0)}, op.integer("opset"));
  op.output(qlinear_result(op, y, 3));
}

void qlinear_concat(NodeContext& op) {
  require(op.input_count() > 2 && op.input_count() % 3 == 2,
          "each of its tensors needs a scale and a zero point");
  byte_input(op, 1);
  std::vector<ValueId> parts;
  for (std::size_t i = 2; i < op.input_count(); i += 3) parts.push_back(qlinear_floats(op, i));
  op.output(qlinear_result(op, op.apply_rule("Concat", parts, kQLinearOpset), 0));
}

void qlinear_where(NodeContext& op) {
  byte_input(op, 8);
  const std::vector operands{op.input(0), qlinear_floats(op, 1), qlinear_floats(op, 4)};
  op.output(qlinear_result(op, op.apply_plain_rule("Where", operands), 7));
}

void channels_last_max_pool(NodeContext& op) {
  on_image(op, true, [&](ValueId x) { return op.apply_rule("MaxPool", {x}, kQLinearOpset); });
}

}  // namespace

void add_qlinear_rules(Rules& rules) {
  rules["QLinearConv"] = {[](NodeContext& op) { qlinear_conv(op, false); }};
  rules["QLinearMatMul"] = {qlinear_mat_mul};
  rules["com.microsoft.NhwcMaxPool"] = {channels_last_max_pool};
  rules["com.microsoft.QGemm"] = {qlinear_gemm};
  rules["com.microsoft.QLinearAdd"] = qlinear_rule("Add", 2);
  rules["com.microsoft.QLinearAveragePool"] = qlinear_pool_rule("AveragePool");
  rules["com.microsoft.QLinearConcat"] = {qlinear_concat};
  rules["com.microsoft.QLinearConv"] = {
      [](NodeContext& op) { qlinear_conv(op, op.flag("channels_last")); }};
  rules["com.microsoft.QLinearGlobalAveragePool"] = qlinear_pool_rule("GlobalAveragePool");
  rules["com.microsoft.QLinearLeakyRelu"] = qlinear_rule("LeakyRelu", 1);
  rules["com.microsoft.QLinearMul"] = qlinear_rule("Mul", 2);
  rules["com.microsoft.QLinearReduceMean"] = qlinear_rule("ReduceMean", 1);
  rules["com.microsoft.QLinearSigmoid"] = qlinear_rule("Sigmoid", 1);
  rules["com.microsoft.QLinearSoftmax"] = {qlinear_softmax};
  rules["com.microsoft.QLinearWhere"] = {qlinear_where};
}

}  // namespace aoe::onnx
