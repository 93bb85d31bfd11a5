#include "compiler/plan/appends.h"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>

#include "graph/view.h"

namespace aoe::plan {
namespace {

using graph::ValueId;
using runtime::om::Append;

std::vector<ValueId> tensor_inputs(const graph::Graph& graph) {
  std::vector<ValueId> ids = graph.inputs;
  std::erase_if(ids, [&](ValueId id) { return graph.values[id].role != graph::Role::Tensor; });
  return ids;
}

}  // namespace

std::vector<Append> find_appends(const graph::Model& model) {
  const graph::Graph& graph = model.graph;
  std::vector<std::size_t> reads(graph.values.size());
  for (const graph::Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) ++reads[id];
  }
  const std::vector<const graph::Node*> producers = graph::producers(graph);
  const std::vector<ValueId> inputs = tensor_inputs(graph);
  std::vector<Append> appends;
  for (std::size_t output = 0; output < graph.outputs.size(); ++output) {
    const graph::Node* node = producers[graph.outputs[output]];
    if (node == nullptr || node->op != graph::Opcode::Concat || reads[node->inputs[0]] != 1)
      continue;
    const auto input = std::ranges::find(inputs, node->inputs[0]);
    if (input == inputs.end()) continue;
    appends.push_back({static_cast<std::size_t>(input - inputs.begin()), output,
                       static_cast<std::size_t>(node->ints("axis")[0])});
  }
  return appends;
}

void add_spare_rows(graph::Model& model, std::span<const Append> appends,
                    const graph::Dims& symbols) {
  if (appends.empty()) return;
  graph::Graph& graph = model.graph;
  // For each concat, its append and the input that stands for the spare rows.
  std::map<ValueId, std::pair<const Append*, ValueId>> grown;
  for (const Append& append : appends) {
    graph::TensorType type = graph.type(graph.outputs[append.output]);
    type.shape[append.axis] = symbols[append.spare];
    grown[graph.outputs[append.output]] = {&append,
                                           graph.input(graph::contiguous(type.shape, type.dtype))};
    model.input_names.emplace_back();
    model.weights.emplace_back();
  }
  std::map<ValueId, ValueId> renamed;
  for (graph::Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& id : node.inputs) id = renamed.contains(id) ? renamed[id] : id;
    const auto found = grown.find(node.outputs[0]);
    if (found == grown.end()) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const auto& [append, spare] = found->second;
    node.inputs.push_back(spare);
    const ValueId whole = graph.outputs[append->output] =
        graph::concat(graph, node.inputs, append->axis);
    renamed[found->first] =
        graph::slice(graph, whole, append->axis, 0, graph.type(found->first).shape[append->axis]);
  }
}

void drop_copies_of_past(graph::Optimized& optimized, std::span<const Append> appends) {
  const std::vector<ValueId> inputs = tensor_inputs(optimized.graph);
  std::set<ValueId> in_place(inputs.end() - std::ssize(appends), inputs.end());
  for (const Append& append : appends) in_place.insert(inputs[append.input]);
  const std::size_t dropped = std::erase_if(optimized.pieces, [&](const graph::Piece& piece) {
    return piece.inputs.size() == 1 && in_place.contains(piece.inputs[0]);
  });
  if (dropped != in_place.size()) throw std::invalid_argument("its past is not simply copied");
}

}  // namespace aoe::plan
