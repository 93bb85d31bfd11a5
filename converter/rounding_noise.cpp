#include "converter/rounding_noise.h"

#include <algorithm>

#include "graph/passes/rewriter.h"

namespace aoe::converter {

using graph::Opcode;
using graph::ValueId;

std::vector<bool> outputs_after_quantizers(const graph::Graph& graph) {
  std::vector<bool> varies(graph.values.size());
  std::vector<bool> after(graph.values.size());
  for (const ValueId id : graph.inputs) varies[id] = graph.values[id].role != graph::Role::Constant;
  for (const graph::Node& node : graph.nodes) {
    const auto reads = [&](const std::vector<bool>& marks) {
      return std::ranges::any_of(node.inputs, [&](ValueId id) { return marks[id]; });
    };
    for (const ValueId id : node.outputs) {
      varies[id] = reads(varies);
      after[id] = reads(after) || (node.op == Opcode::Quantize && varies[id]);
    }
  }
  std::vector<bool> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueId id : graph.outputs) outputs.push_back(after[id]);
  return outputs;
}

graph::Graph with_tipped_roundings(const graph::Graph& graph, std::int64_t seed) {
  constexpr double kLargestShift = 1.0 / 8;
  std::int64_t next_seed = seed * std::ssize(graph.nodes);
  const auto tip = [&](graph::passes::Rewriter& rewriter, ValueId id) -> std::optional<ValueId> {
    auto node = rewriter.producer(id, Opcode::Quantize);
    if (!node || rewriter.is_constant(id)) return std::nullopt;
    graph::Graph& to = rewriter.graph;
    const graph::TensorType type = to.type(id);
    const ValueId key = to.add(Opcode::Copy, {to.constant(static_cast<double>(next_seed++))}, {},
                               {graph::contiguous({}, graph::DType::Int64)})[0];
    const ValueId random = to.add(Opcode::Uniform, {key}, {}, {graph::contiguous(type.shape)})[0];
    const ValueId steps =
        to.add(Opcode::Lerp, {to.constant(-kLargestShift), to.constant(kLargestShift), random});
    ValueId& x = node->inputs[0];
    x = to.add(Opcode::Add, {x, to.add(Opcode::Mul, {steps, node->inputs[1]})});
    return to.add(Opcode::Quantize, node->inputs, {}, {type})[0];
  };
  return graph::passes::Rewriter::apply(graph, tip);
}

}  // namespace aoe::converter
