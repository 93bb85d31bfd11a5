#include "frontend/onnx/node_context.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "frontend/onnx/held_integers.h"
#include "frontend/onnx/refuse.h"

namespace aoe::onnx {
namespace {

Rules make_rules() {
  Rules all;
  for (const auto add :
       {add_attention_rules, add_constant_rules, add_convolution_rules,
        add_dynamic_quantization_rules, add_elementwise_rules, add_fused_attention_rules,
        add_fused_transformer_rules, add_indexing_rules, add_norm_rules, add_pooling_rules,
        add_product_rules, add_qlinear_rules, add_quantization_rules, add_recurrent_rules,
        add_reduction_rules, add_resize_rules, add_sequence_rules, add_shape_rules}) {
    add(all);
  }
  return all;
}

}  // namespace

NodeContext::NodeContext(ModelBuilder& into, const NodeDef& node, std::int64_t version,
                         AttributeRefs attributes,
                         std::vector<std::optional<TensorOrSequence>> inputs)
    : AttributeReader(std::move(attributes)),
      builder(into),
      graph(into.graph),
      opset(version),
      node_(node),
      inputs_(std::move(inputs)) {}

bool NodeContext::has(std::size_t index) {
  seen_inputs_.insert(index);
  return index < inputs_.size() && inputs_[index].has_value();
}

const TensorOrSequence& NodeContext::argument(std::size_t index) {
  if (!has(index)) refuse("its input {} is missing", index);
  return inputs_[index].value();
}

ValueId NodeContext::input(std::size_t index) {
  const TensorOrSequence& given = argument(index);
  if (given.sequence) refuse("its input {} is a sequence", quote(node_.inputs[index]));
  return given.id;
}

ValueId NodeContext::float_input(std::size_t index) {
  const ValueId id = input(index);
  if (!graph::is_float(builder.dtype(id))) {
    leave_to_host("its input {} is {}, and only floating-point types are supported there",
                  quote(node_.inputs[index]), graph::dtype_name(builder.dtype(id)));
  }
  return id;
}

std::string NodeContext::input_name(std::size_t index) const {
  return quote(node_.inputs.at(index));
}

std::vector<ValueId> NodeContext::inputs() {
  std::vector<ValueId> all{input(0)};
  while (all.size() < inputs_.size()) all.push_back(input(all.size()));
  return all;
}

ValueId NodeContext::known(std::size_t index) {
  const ValueId id = input(index);
  if (!builder.is_known(id)) {
    leave_to_host("its input {} must be a constant, but is known only when the model runs",
                  quote(node_.inputs[index]));
  }
  return id;
}

Dims NodeContext::known_integers(std::size_t index) {
  const ValueId id = known(index);
  if (graph::is_float(builder.dtype(id))) {
    refuse("its input {} must hold integers", quote(node_.inputs[index]));
  }
  return builder.read_integers(id);
}

std::int64_t NodeContext::known_integer(std::size_t index) {
  const Dims values = known_integers(index);
  if (values.size() != 1) refuse("its input {} must be one number", quote(node_.inputs[index]));
  return values.front();
}

std::vector<double> NodeContext::known_reals(std::size_t index) {
  return builder.read_reals(known(index));
}

std::optional<Dims> NodeContext::list(Name name, std::size_t index, std::int64_t since) {
  if (opset >= since) return has(index) ? std::optional(known_integers(index)) : std::nullopt;
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

bool NodeContext::wants(std::size_t index) const {
  return index < node_.outputs.size() && !node_.outputs[index].empty();
}

ValueId NodeContext::apply_rule(Name rule, const std::vector<ValueId>& operands,
                                std::int64_t version) {
  std::vector<std::optional<TensorOrSequence>> arguments;
  arguments.reserve(operands.size());
  for (const ValueId id : operands) arguments.emplace_back(TensorOrSequence{id});
  const NodeDef unnamed{.inputs = std::vector<std::string>(operands.size())};
  NodeContext inner(builder, unnamed, version, attributes_, std::move(arguments));
  rules().at(std::string(rule)).convert(inner);
  seen_attributes_.merge(inner.seen_attributes_);
  return inner.outputs_.front().id;
}

ValueId NodeContext::apply_plain_rule(Name rule, const std::vector<ValueId>& operands) {
  return NodeContext(builder, node_, opset, {}, {}).apply_rule(rule, operands, opset);
}

std::vector<TensorOrSequence> NodeContext::finish() {
  refuse_unread_attributes();
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] && !seen_inputs_.contains(i)) {
      refuse("its input {} is not supported", quote(node_.inputs[i]));
    }
  }
  for (std::size_t i = outputs_.size(); i < node_.outputs.size(); ++i) {
    if (wants(i)) refuse("its output {} is not supported", quote(node_.outputs[i]));
  }
  return std::move(outputs_);
}

void check_axis_table(std::int64_t length, std::string_view cause) {
  if (length > kMaxAxisTable) leave_to_host("{}", cause);
}

DType supported_dtype(ElementType type) {
  const std::optional<DType> dtype = type == kDouble ? DType::Float32 : dtype_of(type);
  if (!dtype) leave_to_host("the type {} is not supported", type_name(type));
  return *dtype;
}

ElementType element_type_of(ModelBuilder& builder, ValueId id) {
  return builder.is_float64(id) ? kDouble : element_type(builder.dtype(id));
}

ValueId constant_of(ModelBuilder& builder, const TensorDef& tensor) {
  const DType dtype = supported_dtype(tensor.type);
  return builder.weight(graph::contiguous(tensor.shape, dtype), tensor.data,
                        tensor.type == kDouble);
}

TensorOrSequence held_constant_of(ModelBuilder& builder, const TensorDef& tensor) {
  const std::optional<IntegerType> held = held_integer(tensor.type);
  if (!held) return {constant_of(builder, tensor)};
  return {.id = builder.weight(graph::contiguous(tensor.shape, held->dtype()), tensor.data),
          .held_type = tensor.type};
}

const Rules& rules() {
  static const Rules all = make_rules();
  return all;
}

const Rule* find_rule(const OperatorId& op) {
  const auto& [domain, name, overload] = op;
  const auto found = rules().find(domain.empty() ? name : domain + '.' + name);
  return found != rules().end() ? &found->second : nullptr;
}

bool is_branch(const OperatorId& op) { return op == OperatorId{"", "If", ""}; }

}  // namespace aoe::onnx
