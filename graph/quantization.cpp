#include "graph/quantization.h"

namespace aoe::graph {

IntegerRange weight_range(DType dtype, std::int64_t bits) {
  const std::int64_t half = std::int64_t{1} << (bits - 1);
  const std::int64_t least = dtype == DType::Int8 ? -half : 0;
  return {least, least + 2 * half - (bits == 7 ? 0 : 1)};
}

std::int64_t weight_bits(const Node& node) {
  return node.attributes.contains("bits") ? node.ints("bits")[0] : 8;
}

bool is_integer_product(const Node& node) {
  return node.op == Opcode::IntegerMatmul || node.op == Opcode::IntegerConv;
}

bool reads_bytes(const Graph& graph, const Node& node) {
  const OpKind kind = kind_of(node);
  return (kind == OpKind::Contraction || kind == OpKind::Pooling) &&
         is_byte(graph.type(node.inputs[0]).dtype);
}

bool has_zero_point(const Node& node) {
  return node.op == Opcode::Quantize || node.op == Opcode::Dequantize ||
         node.op == Opcode::AddDequantized;
}

bool is_usual_scale(double scale) { return 0x1p-80 <= scale && scale <= 0x1p80; }

ValueId quantize(Graph& graph, ValueId x, ValueId scale, ValueId zero) {
  const TensorType result = contiguous(graph.type(x).shape, graph.type(zero).dtype);
  const ValueId least = graph.constant(static_cast<double>(weight_range(result.dtype).least));
  return graph.add(Opcode::Quantize, {x, scale, zero, least}, {}, {result}).front();
}

ValueId dequantize(Graph& graph, ValueId bytes, ValueId scale, ValueId zero) {
  return graph.add(Opcode::Dequantize, {bytes, scale, zero});
}

}  // namespace aoe::graph
