#include "graph/shapes.h"

namespace aoe::graph {

std::optional<Dims> broadcast(const Dims& a, const Dims& b) {
  if (a.empty()) return b;
  if (b.empty()) return a;
  if (a.size() != b.size()) return std::nullopt;
  Dims shape = a;
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1) shape[axis] = b[axis];
    if (b[axis] != 1 && b[axis] != shape[axis]) return std::nullopt;
  }
  return shape;
}

std::optional<WindowShapes> window_shapes(const Node& node, const std::vector<Dims>& operands,
                                          const Dims& result) {
  const auto pooling_filter = [&] {
    Dims filter = node.ints("size");
    filter.insert(filter.begin(), {result[1], 1});
    return filter;
  };
  switch (heavy_opcode(node)) {
    case HeavyOpcode::Conv:
    case HeavyOpcode::IntegerConv:
      return WindowShapes{operands[0], operands[1], result};
    case HeavyOpcode::ConvInputGrad:
      return WindowShapes{result, operands[1], operands[0]};
    case HeavyOpcode::ConvWeightGrad:
      return WindowShapes{operands[1], result, operands[0]};
    case HeavyOpcode::MaxPool:
    case HeavyOpcode::AvgPool:
      return WindowShapes{operands[0], pooling_filter(), result};
    case HeavyOpcode::MaxPoolGrad:
    case HeavyOpcode::AvgPoolGrad:
      return WindowShapes{result, pooling_filter(), operands[0]};
    case HeavyOpcode::Matmul:
    case HeavyOpcode::IntegerMatmul:
    case HeavyOpcode::DequantizeMatmul:
    case HeavyOpcode::Resample:
    case HeavyOpcode::ResampleGrad:
    case HeavyOpcode::Lstm:
    case HeavyOpcode::LstmGrad:
    case HeavyOpcode::Gru:
    case HeavyOpcode::GruGrad:
    case HeavyOpcode::Embedding:
    case HeavyOpcode::EmbeddingGrad:
    case HeavyOpcode::Attention:
    case HeavyOpcode::AttentionGrad:
    case HeavyOpcode::Take:
    case HeavyOpcode::Argmax:
    case HeavyOpcode::Cumsum:
      break;
  }
  return std::nullopt;
}

std::optional<WindowShapes> window_shapes(const Graph& graph, const Node& node) {
  if (!is_heavy(node)) return std::nullopt;
  std::vector<Dims> operands;
  operands.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) operands.push_back(graph.type(id).shape);
  return window_shapes(node, operands, graph.type(node.outputs[0]).shape);
}

bool has_volume_window(const Graph& graph, const Node& node) {
  const std::optional<WindowShapes> shapes = window_shapes(graph, node);
  return shapes && shapes->spatial_axes() == 3;
}

}  // namespace aoe::graph
