#include "graph/keys/dataflow.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "graph/analysis/chain.h"
#include "graph/keys/names.h"

namespace aoe::graph {
namespace {

/// Empty for float32, which is the default.
std::string dtype_suffix(const Graph& graph, ValueId id) {
  const DType dtype = graph.type(id).dtype;
  return dtype == DType::Float32 ? "" : ':' + dtype_word(dtype);
}

}  // namespace

std::string KeyAttributes::remaining(const std::vector<const Node*>& nodes) const {
  std::string text;
  for (std::size_t n = 0; n < nodes.size(); ++n) {
    for (const auto& [name, value] : nodes[n]->attributes) {
      if (encoded_.contains({nodes[n]->outputs[0], name})) continue;
      const Dims* list = std::get_if<Dims>(&value);
      text += list != nullptr ? fmt::format(";{}.{}=[{}]", n, name, fmt::join(*list, ","))
                              : fmt::format(";{}.{}={}", n, name, std::get<double>(value));
    }
  }
  return text;
}

Dataflow::Dataflow(const Subgraph& graph, KeyAttributes& attributes)
    : attributes_(attributes), producers_(producers(graph)), names_(graph.values.size()) {
  std::size_t buffers = 0;
  std::size_t scalars = 0;
  for (const ValueId id : graph.inputs) {
    names_[id] = graph.values[id].role == Role::Scalar
                     ? fmt::format("s{}", scalars++)
                     : fmt::format("b{}:{}", buffers++, dtype_name(graph.type(id).dtype));
  }
  for (const ValueId id : graph.outputs) {
    visit(graph, id);
    text += fmt::format("b{}={};", buffers++, names_[id]);
  }
}

void Dataflow::visit(const Subgraph& graph, ValueId id) {
  const Node* node = producers_[id];
  if (node != nullptr && node->op == Opcode::Constant) {
    constants.push_back(node->real("value"));
    attributes_.mark_encoded(*node, {"value"});
    nodes.push_back(node);
    names_[id] = "c" + dtype_suffix(graph, id);
  }
  if (node == nullptr || !names_[id].empty()) return;
  std::vector<std::string> operands;
  for (const ValueId operand : node->inputs) {
    visit(graph, operand);
    operands.push_back(names_[operand]);
  }
  nodes.push_back(node);
  const bool copies = kind_of(*node) == OpKind::Reduction && !reduces(graph, *node);
  const std::string& name = operator_of(copies ? Opcode::Copy : node->op).name;
  if (node->op == Opcode::Iota || node->op == Opcode::Uniform) counters.push_back(id);
  if (node->op != Opcode::Iota) operators.push_back(name);
  for (const ValueId result : node->outputs) {
    names_[result] = fmt::format("v{}", results_++);
    const bool always_int64 = node->op == Opcode::MaxPool && result != node->outputs[0];
    if (!always_int64) names_[result] += dtype_suffix(graph, result);
  }
  text += fmt::format("{}({});", name, fmt::join(operands, ","));
}

}  // namespace aoe::graph
