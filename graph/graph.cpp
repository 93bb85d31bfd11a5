#include "graph/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "graph/node_rules.h"

namespace aoe::graph {
namespace {

template <typename T>
const T& attribute(const Node& node, std::string_view name, std::string_view kind) {
  const auto found = node.attributes.find(name);
  const T* value = found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  if (value == nullptr) {
    throw std::invalid_argument(
        fmt::format("{} needs the attribute {}: {}", node.name(), name, kind));
  }
  return *value;
}

TensorType normalized(TensorType type) {
  for (std::size_t axis = 0; axis < std::min(type.rank(), type.strides.size()); ++axis) {
    if (type.shape[axis] == 1) type.strides[axis] = 0;
  }
  validate(type);
  return type;
}

/// The axes from the smallest stride to the largest.
std::vector<std::size_t> inner_to_outer(const TensorType& type) {
  std::vector<std::size_t> order(type.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) { return type.strides[axis]; });
  return order;
}

bool may_overlap(const TensorType& type) {
  if (type.elements() == 0) return false;
  std::int64_t reach = 1;
  for (const std::size_t axis : inner_to_outer(type)) {
    if (type.shape[axis] > 1 && type.strides[axis] < reach) return true;
    reach += (type.shape[axis] - 1) * type.strides[axis];
  }
  return false;
}

DType default_dtype(const Graph& graph, const Node& node) {
  if (node.op == Opcode::Argmax) return DType::Int64;
  const DType operand = graph.type(node.inputs[0]).dtype;
  if (node.op == Opcode::Take) return operand;
  if (is_float(operand) || kind_of(node) == OpKind::Pointwise) return DType::Float32;
  return node.op == Opcode::Amax ? operand : DType::Int64;
}

/// A result takes the layout of its operands, in case `cut` later makes it a buffer.
TensorType result_type(const Graph& graph, const Node& node) {
  TensorType result = contiguous(infer_shape(graph, node));
  result.dtype = default_dtype(graph, node);
  const bool indexing = kind_of(node) == OpKind::Indexing;
  if (kind_of(node) != OpKind::Pointwise && !indexing) return result;
  const auto shares_order = [&](std::int64_t from, std::int64_t to) {
    return from == to || (indexing && from > 1 && to > 0);
  };
  for (const ValueId id : node.inputs) {
    const TensorType& operand = graph.type(id);
    if (!std::ranges::equal(operand.shape, result.shape, shares_order) || may_overlap(operand))
      continue;
    std::int64_t stride = 1;
    for (const std::size_t axis : inner_to_outer(operand)) {
      result.strides[axis] = stride;
      stride *= result.shape[axis];
    }
    break;
  }
  return result;
}

void check_input(const Value& value) {
  if (value.role == Role::Scalar && value.type != TensorType{}) {
    throw std::invalid_argument("a scalar input must be a float32 of rank 0");
  }
}

void check_output(ValueId id, const TensorType& type, bool is_input, bool is_output) {
  const auto refuse = [&](std::string_view why) {
    throw std::invalid_argument(fmt::format("value {} cannot be an output: {}", id, why));
  };
  if (is_input) refuse("it is an input, so copy it first");
  if (is_output) refuse("it already is one");
  if (may_overlap(type)) refuse("its strides make its elements overlap");
}

void check_defined(bool defined, ValueId id) {
  if (!defined) throw std::invalid_argument(fmt::format("value {} is used but not defined", id));
}

}  // namespace

const std::string& Node::name() const {
  return op == Opcode::Opaque ? opaque_name : operator_of(op).name;
}

const Dims& Node::ints(std::string_view name) const {
  return attribute<Dims>(*this, name, "a list of integers");
}

double Node::real(std::string_view name) const {
  return attribute<double>(*this, name, "a number");
}

ValueId Graph::input(TensorType type, Role role) {
  Value value{normalized(std::move(type)), role};
  check_input(value);
  inputs.push_back(values.size());
  values.push_back(std::move(value));
  return inputs.back();
}

ValueId Graph::scalar() { return input({}, Role::Scalar); }

ValueId Graph::constant(double value) {
  return add(Opcode::Constant, {}, {{"value", value}}, {TensorType{}}).front();
}

ValueId Graph::add(Opcode op, std::vector<ValueId> operands, Attributes attributes) {
  TensorType result = result_type(*this, {op, operands, {}, attributes});
  return add(op, std::move(operands), std::move(attributes), {std::move(result)}).front();
}

std::vector<ValueId> Graph::add(Opcode op, std::vector<ValueId> operands, Attributes attributes,
                                std::vector<TensorType> results) {
  return add_node({op, std::move(operands), {}, std::move(attributes)}, std::move(results));
}

std::vector<ValueId> Graph::add_opaque(std::string name, std::vector<ValueId> operands,
                                       std::vector<TensorType> results) {
  return add_node({.inputs = std::move(operands), .opaque_name = std::move(name)},
                  std::move(results));
}

std::vector<ValueId> Graph::add_node(Node node, std::vector<TensorType> results) {
  node.outputs.clear();
  for (TensorType& result : results) result = normalized(std::move(result));
  check_node(*this, node, results);
  for (TensorType& result : results) {
    node.outputs.push_back(values.size());
    values.push_back({std::move(result)});
  }
  nodes.push_back(std::move(node));
  return nodes.back().outputs;
}

void Graph::label_nodes(std::size_t first, const Label& label) {
  for (std::size_t n = first; n < nodes.size(); ++n) {
    if (!nodes[n].label.name) nodes[n].label = label;
  }
}

void Graph::output(ValueId id, Dims strides) {
  check_defined(id < values.size(), id);
  TensorType laid_out = normalized({type(id).dtype, type(id).shape, std::move(strides)});
  check_output(id, laid_out, std::ranges::count(inputs, id) > 0,
               std::ranges::count(outputs, id) > 0);
  values[id].type = std::move(laid_out);
  outputs.push_back(id);
}

void validate(const Graph& graph) {
  std::vector<bool> defined(graph.values.size());
  const auto define = [&](ValueId id) -> const Value& {
    check_defined(id < defined.size(), id);
    if (defined[id]) throw std::invalid_argument(fmt::format("value {} is defined twice", id));
    defined[id] = true;
    const Value& value = graph.values[id];
    if (normalized(value.type) != value.type) {
      throw std::invalid_argument(fmt::format("value {} has a stride on a size-1 axis", id));
    }
    return value;
  };
  const auto use = [&](ValueId id) { check_defined(id < defined.size() && defined[id], id); };

  for (const ValueId id : graph.inputs) check_input(define(id));
  const std::vector<bool> is_input = defined;
  for (const Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, use);
    std::vector<TensorType> results;
    for (const ValueId id : node.outputs) {
      const Value& value = define(id);
      if (value.role != Role::Tensor) {
        throw std::invalid_argument(
            fmt::format("value {} is computed, so it must be a tensor", id));
      }
      results.push_back(value.type);
    }
    check_node(graph, node, results);
  }
  for (ValueId id = 0; id < defined.size(); ++id) use(id);
  std::vector<bool> is_output(defined.size());
  for (const ValueId id : graph.outputs) {
    use(id);
    check_output(id, graph.type(id), is_input[id], is_output[id]);
    is_output[id] = true;
  }
}

std::vector<ValueId> buffer_values(const Graph& graph) {
  std::vector<ValueId> ids = graph.inputs;
  std::erase_if(ids, [&](ValueId id) { return graph.values[id].role == Role::Scalar; });
  ids.insert(ids.end(), graph.outputs.begin(), graph.outputs.end());
  return ids;
}

std::vector<ValueId> scalar_values(const Graph& graph) {
  std::vector<ValueId> ids = graph.inputs;
  std::erase_if(ids, [&](ValueId id) { return graph.values[id].role != Role::Scalar; });
  return ids;
}

HeavyOpcode heavy_opcode(const Node& node) {
  if (!is_heavy(node)) throw std::logic_error(node.name() + " is not a heavy operator");
  return static_cast<HeavyOpcode>(node.op);
}

const Node* heavy_node(const Subgraph& subgraph) {
  const auto node = std::ranges::find_if(subgraph.nodes, is_heavy);
  return node == subgraph.nodes.end() ? nullptr : &*node;
}

std::vector<const Node*> producers(const Graph& graph) {
  std::vector<const Node*> nodes(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) nodes[id] = &node;
  }
  return nodes;
}

std::optional<double> constant_value(const Graph& graph, ValueId id) {
  if (graph.type(id).rank() > 0) return std::nullopt;
  const auto defines = [&](const Node& node) { return std::ranges::count(node.outputs, id) > 0; };
  // `Graph::add` numbers values in the order of their nodes, so a large graph need not be scanned.
  auto node = std::ranges::partition_point(graph.nodes, [&](const Node& other) {
    return other.outputs.empty() || other.outputs.back() < id;
  });
  if (node == graph.nodes.end() || !defines(*node)) {
    if (std::ranges::binary_search(graph.inputs, id)) return std::nullopt;
    node = std::ranges::find_if(graph.nodes, defines);
  }
  if (node == graph.nodes.end() || node->op != Opcode::Constant) return std::nullopt;
  return node->real("value");
}

}  // namespace aoe::graph
