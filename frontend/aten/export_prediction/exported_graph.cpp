#include "frontend/aten/export_prediction/exported_graph.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "frontend/aten/export_prediction/export_rules.h"
#include "frontend/aten/single_call/builder.h"
#include "graph/analysis/resampling.h"
#include "graph/view.h"

namespace aoe::aten {

ExportBuilder::ExportBuilder(const ForwardPass& forward, ExportStyle chosen, std::int64_t samples)
    : GraphBuilder(graph_), pass(forward), style(chosen), batch(samples) {
  for (const Event& event : pass.calls) {
    const std::vector<const Tensor*> tensors = tensors_of(event.call);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      shapes_read_.emplace(event.places[i].storage, tensors[i]->shape);
    }
  }
}

ExportedGraph ExportBuilder::build() && {
  ExportedGraph exported;
  for (const Event& event : pass.calls) {
    const std::size_t first_node = graph.nodes.size();
    try {
      translate(event);
    } catch (const std::invalid_argument&) {
      add_opaque(event);
    }
    std::set<std::string> ops;
    for (std::size_t n = first_node; n < graph.nodes.size(); ++n) {
      const graph::Node& node = graph.nodes[n];
      if (node.op != graph::Opcode::Constant && node.op != graph::Opcode::View)
        ops.insert(node.name());
    }
    if (!ops.empty()) exported.lowered_operators.emplace(event.call.op, std::move(ops));
  }
  for (const std::size_t output : pass.outputs) {
    const auto value = computed_.find(output);
    if (value == computed_.end()) continue;
    const graph::TensorType type =
        graph::contiguous(graph.type(value->second).shape, graph.type(value->second).dtype);
    // The value may be an input, or an output already. The optimiser drops this copy if it can.
    graph.output(graph.add(graph::Opcode::Copy, {value->second}, {}, {type}).front(), type.strides);
  }
  exported.graph = std::move(graph);
  return exported;
}

const Value* ExportBuilder::find(Name name) const {
  const Value* value = find_argument(call(), name);
  return value == nullptr || value->none() ? nullptr : value;
}

double ExportBuilder::number_argument(Name name) const {
  const Value* value = find(name);
  require(value != nullptr);
  if (const auto* flag = value->get<bool>()) return *flag ? 1 : 0;
  if (const auto* integer = value->get<std::int64_t>()) return static_cast<double>(*integer);
  require(value->get<Scalar>() != nullptr);
  return value->get<Scalar>()->value;
}

const LocatedTensor& ExportBuilder::tensor(Name name) const {
  const auto& arguments = call().arguments;
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  require(found != arguments.end() && bound_.arguments[found - arguments.begin()].has_value());
  return bound_.arguments[found - arguments.begin()].value();
}

const LocatedTensor& ExportBuilder::result() const {
  require(!bound_.results.empty() && bound_.results[0].has_value());
  return bound_.results[0].value();
}

bool ExportBuilder::is_constant(const LocatedTensor& tensor) const {
  return !pass.values[tensor.storage].from_data;
}

bool ExportBuilder::result_is_read_as(const graph::Dims& shape) const {
  return shapes_read_.contains({result().storage, shape});
}

graph::ValueId ExportBuilder::literal(double value) {
  return graph.constant(static_cast<float>(value));
}

graph::ValueId ExportBuilder::weight(graph::Dims shape, graph::DType dtype) {
  return graph.input(graph::contiguous(std::move(shape), dtype), graph::Role::Constant);
}

graph::ValueId ExportBuilder::read(const LocatedTensor& tensor) {
  const ForwardPass::Value& value = pass.values[tensor.storage];
  if (value.number && tensor.type.elements() == 1) {
    return reshape(literal(*value.number), tensor.type.shape);
  }
  if (const auto base = computed_.find(tensor.storage); base != computed_.end()) {
    if (const auto seen = relative_view(value.written.value(), tensor)) {
      return apply_view(graph, base->second, *seen);
    }
  } else if (const LocatedTensor whole = pass.original(tensor); value.from_data) {
    if (const auto seen = relative_view(whole, tensor))
      return apply_view(graph, read_external(whole), *seen);
  }
  return read_external(tensor);
}

/// An ONNX file's inputs and weights are row-major, whatever their strides were in training.
graph::ValueId ExportBuilder::read_external(const LocatedTensor& tensor) {
  const auto& [dtype, shape, strides] = tensor.type;
  const auto [entry, added] = inputs_.try_emplace({tensor.storage, tensor.offset, shape, strides});
  if (added) {
    graph::Dims stored = shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (strides[axis] == 0) stored[axis] = std::min<std::int64_t>(shape[axis], 1);
    }
    entry->second = graph.input(graph::contiguous(stored, dtype),
                                is_constant(tensor) ? graph::Role::Constant : graph::Role::Tensor);
  }
  return graph::expand(graph, entry->second, shape);
}

graph::ValueId ExportBuilder::lower(const Call& call) {
  const auto lowered = lower_in_graph(call);
  const auto* lowering = std::get_if<Lowering>(&lowered);
  require(lowering != nullptr && lowering->parts.size() == 1);
  // The ONNX front end makes neither of these.
  require(std::ranges::none_of(lowering->parts[0].subgraph.nodes, [](const graph::Node& node) {
    return graph::is_resampling(node) || kind_of(node) == graph::OpKind::Recurrence;
  }));
  return inline_part(call, lowering->parts[0]);
}

graph::ValueId ExportBuilder::inline_part(const Call& call, const Part& part) {
  const graph::Graph& from = part.subgraph;
  std::vector<graph::ValueId> ids(from.values.size());
  const std::vector<graph::ValueId> buffers = graph::buffer_values(from);
  for (std::size_t i = 0; i < part.inputs.size(); ++i) {
    const graph::ValueId operand = read(call.arguments[part.inputs[i].index].name);
    ids[buffers[i]] = reshape(operand, from.type(buffers[i]).shape);
  }
  const std::vector<graph::ValueId> scalars = graph::scalar_values(from);
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    ids[scalars[i]] = literal(call.arguments[part.scalars[i]].value.get<Scalar>()->value);
  }
  for (graph::Node node : from.nodes) {
    if (node.op == graph::Opcode::MaxPool)
      node.outputs.resize(1);  // Only the gradient needs the indices.
    for (graph::ValueId& id : node.inputs) id = ids[id];
    std::vector<graph::TensorType> types;
    for (const graph::ValueId id : node.outputs) types.push_back(from.type(id));
    const auto results = graph.add(node.op, node.inputs, node.attributes, std::move(types));
    for (std::size_t i = 0; i < results.size(); ++i) ids[node.outputs[i]] = results[i];
  }
  return ids[from.outputs.at(0)];
}

void ExportBuilder::translate(const Event& event) {
  bound_ = {};
  flatten_call(event, bound_);
  const std::optional<LocatedTensor>& whole = pass.values[result().storage].written;
  require(whole && coincide(*whole, result()), "it writes to part of a tensor");
  const graph::ValueId value = translate_for_export(*this);
  computed_[result().storage] = reshape(value, result().type.shape);
}

void ExportBuilder::add_opaque(const Event& event) {
  const std::vector<const Tensor*> tensors = tensors_of(event.call);
  const std::size_t first_result =
      tensors.size() - tensors_of({.results = event.call.results}).size();
  std::vector<graph::ValueId> operands;
  for (std::size_t i = 0; i < first_result; ++i) {
    const auto operand = locate(*tensors[i], event.places[i]);
    if (operand && !is_constant(*operand)) operands.push_back(read(*operand));
  }
  std::vector<std::size_t> results;
  std::vector<graph::TensorType> types;
  for (std::size_t i = first_result; i < tensors.size(); ++i) {
    const std::optional<LocatedTensor>& whole = pass.values[event.places[i].storage].written;
    if (!whole) continue;
    const auto& [dtype, shape, strides] = whole->type;
    const bool image = shape.size() == 4 && !operands.empty() &&
                       graph.type(operands[0]).rank() == 4 &&
                       graph.type(operands[0]).shape[1] == shape[1];
    results.push_back(whole->storage);
    types.push_back((image ? graph::channels_last : graph::contiguous)(shape, dtype));
  }
  if (results.empty()) return;
  const auto values = graph.add_opaque(event.call.op, std::move(operands), std::move(types));
  for (std::size_t i = 0; i < results.size(); ++i) computed_[results[i]] = values[i];
}

ExportedGraph exported_graph(const ForwardPass& pass, ExportStyle style, std::int64_t batch) {
  return ExportBuilder(pass, style, batch).build();
}

}  // namespace aoe::aten
