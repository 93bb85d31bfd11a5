#include "graph/analysis/separable.h"

#include <algorithm>
#include <set>

namespace aoe::graph {
namespace {

/// Whether rows follow each other without a gap, so that one stride steps through all pixels.
bool has_flat_pixels(const TensorType& image, const Dims& shape) {
  return image.strides[2] == image.strides[3] * shape[3] && shape[2] > 1 && shape[3] > 1;
}

bool has_supported_operands(const Graph& whole, const Subgraph& part, bool first, bool last) {
  const Node& conv = *heavy_node(part);
  const Dims& shape = whole.type(conv.outputs[0]).shape;
  const auto image = [&](ValueId id) {
    const TensorType& type = whole.type(id);
    return type.strides[1] == 1 && has_flat_pixels(type, type.shape);
  };
  if (whole.values[conv.inputs[1]].role != Role::Constant ||
      std::ranges::count(whole.inputs, conv.inputs[1]) == 0 || (first && !image(conv.inputs[0])) ||
      (last && !image(part.outputs[0]))) {
    return false;
  }
  std::set<ValueId> computed{conv.outputs[0]};
  for (const Node& node : part.nodes) {
    if (kind_of(node) != OpKind::Pointwise) continue;
    for (const ValueId id : node.inputs) {
      const TensorType& type = whole.type(id);
      if (computed.contains(id)) continue;
      const bool is_input = std::ranges::count(whole.inputs, id) > 0;
      if (type.rank() == 0) {
        const auto defines = [&](const Node& other) { return other.outputs[0] == id; };
        if (!is_input && std::ranges::none_of(part.nodes, defines)) return false;
      } else if (!is_input ||
                 (last ? !has_flat_pixels(type, shape) : type.elements() != type.shape[1])) {
        return false;
      }
    }
    if (whole.type(node.outputs[0]).shape != shape) return false;
    computed.insert(node.outputs[0]);
  }
  return true;
}

/// Starts a part at each convolution.
std::vector<Subgraph> split_at_convolutions(const Graph& graph) {
  Subgraph blank{graph.values, {}, graph.inputs};
  std::ranges::copy_if(graph.nodes, std::back_inserter(blank.nodes),
                       [](const Node& node) { return node.op == Opcode::Constant; });
  std::vector<Subgraph> parts;
  for (const Node& node : graph.nodes) {
    if (node.op == Opcode::Constant) continue;
    if (node.op == Opcode::Conv) {
      if (!parts.empty() && parts.back().outputs[0] != node.inputs[0]) return {};
      parts.push_back(blank);
      if (parts.size() > 1) parts.back().inputs.push_back(node.inputs[0]);
    } else if (parts.empty() || kind_of(node) != OpKind::Pointwise) {
      return {};
    }
    parts.back().nodes.push_back(node);
    parts.back().outputs = node.outputs;
  }
  return parts;
}

}  // namespace

bool is_depthwise(const Graph& graph, const Node& node) {
  if (node.op != Opcode::Conv) return false;
  const Dims& filter = graph.type(node.inputs[1]).shape;
  return filter.size() == 4 && filter[0] > 1 && filter[0] == node.ints("groups")[0] &&
         filter[1] == 1;
}

bool is_1x1_conv(const Graph& graph, const Node& node) {
  if (node.op != Opcode::Conv) return false;
  const Dims& filter = graph.type(node.inputs[1]).shape;
  const Dims& image = graph.type(node.inputs[0]).shape;
  const Dims& result = graph.type(node.outputs[0]).shape;
  return filter[2] * filter[3] == 1 && node.ints("groups")[0] == 1 &&
         node.ints("stride") == Dims{1, 1} && node.ints("pad") == Dims{0, 0} &&
         image[2] == result[2] && image[3] == result[3];
}

std::optional<Separable> as_separable(const Graph& graph) {
  // The generator unrolls the filter's taps.
  constexpr std::int64_t kMaxTaps = 49;
  const auto other_dtype = [](const Value& value) { return value.type.dtype != DType::Float32; };
  if (std::ranges::count(graph.nodes, Opcode::Conv, &Node::op) < 2 ||
      std::ranges::any_of(graph.values, other_dtype))
    return std::nullopt;
  const std::vector<Subgraph> parts = split_at_convolutions(graph);
  if (parts.empty() || parts.back().outputs != graph.outputs) return std::nullopt;
  const std::size_t middle = is_depthwise(graph, *heavy_node(parts[0])) ? 0 : 1;
  if (parts.size() > middle + 2) return std::nullopt;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Node& conv = *heavy_node(parts[i]);
    const Dims& filter = graph.type(conv.inputs[1]).shape;
    if (!(i == middle ? is_depthwise(graph, conv) : is_1x1_conv(graph, conv)) ||
        filter[2] * filter[3] > kMaxTaps ||
        !has_supported_operands(graph, parts[i], i == 0, i + 1 == parts.size())) {
      return std::nullopt;
    }
  }
  Separable separable{.depthwise = parts[middle]};
  if (middle == 1) separable.before = parts.front();
  if (middle + 1 < parts.size()) separable.after = parts.back();
  return separable;
}

}  // namespace aoe::graph
