// Products of quantised operands. Doubles hold their integer sums exactly.
#include "graph/analysis/integers.h"
#include "graph/reference/array.h"

namespace aoe::graph::exact {
namespace {

/// `zero` may have more batch entries than `x`.
Array less_zero_point(const Array& x, const Array& zero) {
  Dims shape = x.shape;
  for (std::size_t axis = 0; axis < zero.shape.size(); ++axis) {
    if (shape[axis] == 1) shape[axis] = zero.shape[axis];
  }
  Array difference = zeros(shape);
  pointwise(operator_of(Opcode::Sub).formula.value(), {&x, &zero}, difference);
  return difference;
}

}  // namespace

Array quantize(const Graph& graph, const Node& node, const Operands& operands) {
  const TensorType& type = graph.type(node.outputs[0]);
  Array scale = *operands[1];
  for (double& value : scale.values) value = static_cast<float>(value);
  Array quotient = zeros(type.shape);
  pointwise(operator_of(Opcode::Div).formula.value(), {operands[0], &scale}, quotient);
  for (double& value : quotient.values) value = static_cast<float>(value);
  const Array one{{}, {1}};
  return integer_pointwise(operator_of(node.op).formula.value(),
                           {&quotient, &one, operands[2], operands[3]},
                           integer_operands(graph, node), type);
}

Array integer_product(const Graph& graph, const Node& node, const Operands& operands) {
  const Dims& shape = graph.type(node.outputs[0]).shape;
  const bool is_conv = node.op == Opcode::IntegerConv;
  Array b_zero = operands.size() > 3 ? *operands[3] : zeros({});
  // A filter has its output channels on axis 0.
  if (is_conv && !b_zero.shape.empty()) std::swap(b_zero.shape[0], b_zero.shape[1]);
  const Array a = less_zero_point(*operands[0], *operands[2]);
  const Array b = less_zero_point(*operands[1], b_zero);
  const Array sums = is_conv ? convolve(graph, node, {&a, &b}) : matmul(a, b, shape);
  return from_integers(shape, Dims(sums.values.begin(), sums.values.end()), DType::Int32);
}

Array dequantize_blocks(const Node& node, const Operands& operands) {
  const Array& scales = *operands[2];
  Array zero_points = zeros(scales.shape);
  pointwise(operator_of(Opcode::Copy).formula.value(), {operands[3]}, zero_points);
  Array weights = *operands[1];
  const std::int64_t block = node.ints("block")[0];
  const std::int64_t columns = weights.shape[1];
  for (std::int64_t i = 0; i < std::ssize(weights.values); ++i) {
    const std::int64_t at = i / columns / block * columns + i % columns;
    weights.values[i] = (weights.values[i] - zero_points.values[at]) * scales.values[at];
  }
  return weights;
}

}  // namespace aoe::graph::exact
