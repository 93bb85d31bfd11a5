// Dispatches a node to the function that computes its operator.
#include <stdexcept>
#include <utility>

#include "graph/analysis/integers.h"
#include "graph/reference/array.h"

namespace aoe::graph::exact {
namespace {

/// Avoids the copy that an initializer list would make.
std::vector<Array> only(Array result) {
  std::vector<Array> results;
  results.push_back(std::move(result));
  return results;
}

std::vector<Array> compute_heavy(const Graph& graph, const Node& node, const Operands& in) {
  const TensorType& type = graph.type(node.outputs[0]);
  switch (heavy_opcode(node)) {
    case HeavyOpcode::Matmul:
      return only(matmul(*in[0], *in[1], type.shape));
    case HeavyOpcode::Conv:
    case HeavyOpcode::ConvInputGrad:
    case HeavyOpcode::ConvWeightGrad:
      return only(convolve(graph, node, in));
    case HeavyOpcode::IntegerMatmul:
    case HeavyOpcode::IntegerConv:
      return only(integer_product(graph, node, in));
    case HeavyOpcode::DequantizeMatmul:
      return only(matmul(*in[0], dequantize_blocks(node, in), type.shape));
    case HeavyOpcode::MaxPool:
    case HeavyOpcode::MaxPoolGrad:
    case HeavyOpcode::AvgPool:
    case HeavyOpcode::AvgPoolGrad:
      return pool(graph, node, in);
    case HeavyOpcode::Resample:
    case HeavyOpcode::ResampleGrad:
      return only(resample(graph, node, *in[0]));
    case HeavyOpcode::Lstm:
    case HeavyOpcode::LstmGrad:
    case HeavyOpcode::Gru:
    case HeavyOpcode::GruGrad:
      return recur(node, in);
    case HeavyOpcode::Embedding:
    case HeavyOpcode::EmbeddingGrad:
      return only(embed(node, in, type.shape));
    case HeavyOpcode::Attention:
      return attention(node, in);
    case HeavyOpcode::AttentionGrad:
      return attention_grad(node, in);
    case HeavyOpcode::Take:
      return only(take(node.ints("axis")[0], *in[0], *in[1], type.shape));
    case HeavyOpcode::Argmax:
      return only(argmax(node, *in[0], type.shape));
    case HeavyOpcode::Cumsum:
      return only(
          cumsum(node.ints("axis")[0], *in[0], type.dtype, integer_operands(graph, node)[0]));
  }
  throw std::logic_error("invalid opcode");
}

}  // namespace

std::vector<Array> compute(const Graph& graph, const Node& node, const Operands& operands) {
  if (is_heavy(node)) return compute_heavy(graph, node, operands);
  const TensorType& type = graph.type(node.outputs[0]);
  if (node.op == Opcode::Iota) return only(iota(node.ints("axis")[0], type.shape));
  if (node.op == Opcode::Uniform) return only(uniform(operands[0]->integer(0), type.shape));
  if (kind_of(node) == OpKind::Alias) return only(rearrange(node, operands, type.shape));
  if (kind_of(node) != OpKind::Reduction) throw std::logic_error("cannot compute " + node.name());
  return only(integer_operands(graph, node)[0] ? integer_reduce(node, *operands[0], type)
                                               : reduce(node, *operands[0], type.shape));
}

}  // namespace aoe::graph::exact
