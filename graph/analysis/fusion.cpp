#include "graph/analysis/fusion.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "graph/analysis/chain.h"
#include "graph/analysis/integers.h"
#include "graph/analysis/separable.h"
#include "graph/quantization.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

using Refusal = std::optional<std::string>;

Refusal why_not_integer_chain(const Graph& graph) {
  const auto floating = [&](ValueId id) {
    return is_float(graph.type(id).dtype) && !constant_value(graph, id);
  };
  for (const Node& node : graph.nodes) {
    if (kind_of(node) == OpKind::Source) continue;
    if (reduces(graph, node) && (&node != &graph.nodes.back() || graph.outputs != node.outputs)) {
      return "in an integer chain, a reduction must be the last node and the only output";
    }
    if (!needs_int64(graph, node) &&
        (floating(node.outputs[0]) || std::ranges::any_of(node.inputs, floating))) {
      return fmt::format("{} on floats does not fuse with integer arithmetic", node.name());
    }
  }
  return std::nullopt;
}

Refusal why_not_chain(const Graph& graph) {
  const auto domain = chain_domain(graph);
  if (!domain) return "its values do not broadcast to one shape";
  const Dims reduced = reduced_shape(graph, *domain);
  for (const Node& node : graph.nodes) {
    if (!reduces(graph, node)) continue;
    if (graph.type(node.inputs[0]).shape != *domain) return "it reduces only part of its domain";
    if (graph.type(node.outputs[0]).shape != reduced) return "it reduces two sets of axes";
  }
  for (const ValueId id : graph.outputs) {
    const TensorType& type = graph.type(id);
    const auto has = [&](const Dims& shape) {
      return type.shape == shape ||
             (type.rank() == 0 && std::ranges::count(shape, 1) == std::ssize(shape));
    };
    if (!has(*domain) && !has(reduced)) {
      return fmt::format("an output of shape {} is neither its domain nor a reduction of it",
                         shape_text(type.shape));
    }
  }
  return is_integer_chain(graph) ? why_not_integer_chain(graph) : std::nullopt;
}

Refusal why_not_heavy(const Graph& graph, const Node& heavy) {
  const Node* last = nullptr;
  for (const Node& node : graph.nodes) {
    if (node.op == Opcode::Constant) continue;
    const bool first = std::exchange(last, &node) == nullptr;
    if (&node == &heavy) continue;
    if (first || !takes_epilogue(heavy) || !fits_epilogue(graph, heavy, node)) {
      return fmt::format("{} does not fuse with {}", node.name(), heavy.name());
    }
  }
  if (graph.outputs != last->outputs) return "its outputs are not the results of its last operator";
  return std::nullopt;
}

}  // namespace

bool takes_epilogue(const Node& node) {
  return node.outputs.size() == 1 && operator_of(node.op).takes_epilogue;
}

bool fits_epilogue(const Graph& graph, const Node& heavy, const Node& node) {
  if (kind_of(node) != OpKind::Pointwise) return false;
  const TensorType& result = graph.type(node.outputs[0]);
  const bool gives_bytes =
      is_byte(result.dtype) && reads_bytes(graph, heavy) && !needs_int64(graph, node);
  return (is_float(result.dtype) || gives_bytes) &&
         result.shape == graph.type(heavy.outputs[0]).shape;
}

std::optional<std::string> why_not_subgraph(const Graph& graph) {
  // Bounds the depth of every recursion over a subgraph.
  constexpr std::size_t kLargestSubgraph = 1024;
  if (graph.nodes.size() > kLargestSubgraph)
    return fmt::format("it has over {} nodes", kLargestSubgraph);
  if (graph.outputs.empty()) return "it has no output";
  for (const Node& node : graph.nodes) {
    if (kind_of(node) == OpKind::Opaque)
      return fmt::format("{} is not a known operator", node.name());
    if (kind_of(node) == OpKind::Alias) return fmt::format("{} is not a computation", node.name());
  }
  if (as_separable(graph)) return std::nullopt;
  const Node* heavy = heavy_node(graph);
  return heavy != nullptr ? why_not_heavy(graph, *heavy) : why_not_chain(graph);
}

}  // namespace aoe::graph
