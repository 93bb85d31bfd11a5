#include "graph/analysis/cost.h"

#include <algorithm>

#include "graph/analysis/attention.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

constexpr double kHashOperations = 10;

double product(const Dims& sizes) {
  double result = 1;
  for (const std::int64_t size : sizes) result *= static_cast<double>(size);
  return result;
}

double operations(const Formula& formula) {
  double count = formula.operands.empty() ? 0 : 1;
  for (const Formula& operand : formula.operands) count += operations(operand);
  return count;
}

double attention_flops(const Graph& graph, const Node& node) {
  const bool gradient = node.op == Opcode::AttentionGrad;
  const AttentionParams params = attention_params(node);
  const Dims& q = graph.type(node.inputs[params.q]).shape;
  const Dims& v = graph.type(node.inputs[params.q + 2]).shape;
  double scores = product({q[2], v[2]});
  if (params.after_past) {
    scores -= product({q[2], q[2] - 1}) / 2;
  } else if (params.causal) {
    const std::int64_t side = std::min(q[2], v[2]);
    scores = product({side, side + 1}) / 2 + product({q[2] - side, side});
  }
  // The gradient needs five matrix products, and the forward operator needs two.
  return 2 * scores * product({q[0], q[1], gradient ? 3 * q[3] + 2 * v[3] : q[3] + v[3]});
}

double heavy_flops(const Graph& graph, const Node& node) {
  const Dims& first = graph.type(node.inputs[0]).shape;
  switch (heavy_opcode(node)) {
    case HeavyOpcode::Matmul:
    case HeavyOpcode::IntegerMatmul:
    case HeavyOpcode::DequantizeMatmul:
      return 2 * product(graph.type(node.outputs[0]).shape) * static_cast<double>(first.back());
    case HeavyOpcode::Conv:
    case HeavyOpcode::IntegerConv:
    case HeavyOpcode::ConvInputGrad:
    case HeavyOpcode::ConvWeightGrad:
      return 2 * window_shapes(graph, node).value().terms();
    case HeavyOpcode::MaxPool:
    case HeavyOpcode::AvgPool:
    case HeavyOpcode::AvgPoolGrad:
      return window_shapes(graph, node).value().terms();
    case HeavyOpcode::Resample:
    case HeavyOpcode::ResampleGrad:
      return std::max(product(first), product(graph.type(node.outputs[0]).shape));
    case HeavyOpcode::Lstm:
    case HeavyOpcode::LstmGrad:
    case HeavyOpcode::Gru:
    case HeavyOpcode::GruGrad:
      return 2 * product({first[0], first[1]}) * product(graph.type(node.inputs[1]).shape);
    case HeavyOpcode::Attention:
    case HeavyOpcode::AttentionGrad:
      return attention_flops(graph, node);
    case HeavyOpcode::MaxPoolGrad:
    case HeavyOpcode::EmbeddingGrad:
    case HeavyOpcode::Argmax:
    case HeavyOpcode::Cumsum:
      return product(first);
    case HeavyOpcode::Embedding:
    case HeavyOpcode::Take:
      break;
  }
  return 0;
}

double node_flops(const Graph& graph, const Node& node) {
  if (is_heavy(node)) return heavy_flops(graph, node);
  const Operator& row = operator_of(node.op);
  if (row.kind == OpKind::Opaque || row.kind == OpKind::Source) return 0;
  const double results = product(graph.type(node.outputs[0]).shape);
  if (row.formula) return results * operations(*row.formula);
  if (row.kind == OpKind::Random) return results * kHashOperations;
  return product(graph.type(node.inputs[0]).shape);
}

}  // namespace

double flops(const Subgraph& subgraph) {
  double total = 0;
  for (const Node& node : subgraph.nodes) total += node_flops(subgraph, node);
  return total;
}

std::int64_t buffer_bytes(const Subgraph& subgraph) {
  std::int64_t total = 0;
  for (const ValueId id : buffer_values(subgraph)) {
    total += subgraph.type(id).span_bytes();
  }
  return total;
}

}  // namespace aoe::graph
