#include "frontend/onnx/node_context.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "frontend/onnx/held_integers.h"

namespace aoe::onnx {
namespace {

template <class... Args>
[[noreturn]] void refuse_node(fmt::format_string<Args...> format, Args&&... args) {
  throw std::invalid_argument(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void leave_to_host(fmt::format_string<Args...> format, Args&&... args) {
  throw NeedsHost(fmt::format(format, std::forward<Args>(args)...));
}

Rules make_rules() {
  Rules all;
  for (const auto add :
       {add_attention_rules, add_constant_rules, add_convolution_rules,
        add_dynamic_quantization_rules, add_elementwise_rules, add_fused_transformer_rules,
        add_indexing_rules, add_norm_rules, add_pooling_rules, add_product_rules, add_qlinear_rules,
        add_quantization_rules, add_recurrent_rules, add_reduction_rules, add_resize_rules,
        add_sequence_rules, add_shape_rules}) {
    add(all);
  }
  return all;
}

}  // namespace

NodeContext::NodeContext(ModelBuilder& into, const NodeDef& node, std::int64_t version,
                         AttributeRefs attributes,
                         std::vector<std::optional<TensorOrSequence>> inputs)
    : builder(into),
      graph(into.graph),
      opset(version),
      node_(node),
      attributes_(std::move(attributes)),
      inputs_(std::move(inputs)) {}

bool NodeContext::has(std::size_t index) {
  seen_inputs_.insert(index);
  return index < inputs_.size() && inputs_[index].has_value();
}

const TensorOrSequence& NodeContext::argument(std::size_t index) {
  if (!has(index)) refuse_node("its input {} is missing", index);
  return inputs_[index].value();
}

ValueId NodeContext::input(std::size_t index) {
  const TensorOrSequence& given = argument(index);
  if (given.sequence) refuse_node("its input {} is a sequence", quote(node_.inputs[index]));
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
    refuse_node("its input {} must hold integers", quote(node_.inputs[index]));
  }
  return builder.read_integers(id);
}

std::int64_t NodeContext::known_integer(std::size_t index) {
  const Dims values = known_integers(index);
  if (values.size() != 1)
    refuse_node("its input {} must be one number", quote(node_.inputs[index]));
  return values.front();
}

std::vector<double> NodeContext::known_reals(std::size_t index) {
  return builder.read_reals(known(index));
}

bool NodeContext::has(Name name) {
  const auto found = attributes_.find(name);
  if (found != attributes_.end()) seen_attributes_.insert(found->first);
  return found != attributes_.end();
}

template <class T>
const T& NodeContext::get(Name name, std::string_view kind) {
  if (!has(name)) refuse_node("its attribute {} is missing", name);
  const T* value = std::get_if<T>(&attributes_.at(name)->value);
  if (value == nullptr) refuse_node("its attribute {} must be {}", name, kind);
  return *value;
}

std::int64_t NodeContext::integer(Name name, std::optional<std::int64_t> fallback) {
  return fallback && !has(name) ? *fallback : get<std::int64_t>(name, "an integer");
}

bool NodeContext::flag(Name name, bool fallback) { return integer(name, fallback ? 1 : 0) != 0; }

double NodeContext::real(Name name, std::optional<double> fallback) {
  // ONNX's defaults are float32, like the values in a file.
  return fallback && !has(name) ? static_cast<float>(*fallback) : get<double>(name, "a float");
}

Dims NodeContext::integers(Name name, std::optional<Dims> fallback) {
  return fallback && !has(name) ? *std::move(fallback) : get<Dims>(name, "a list of integers");
}

std::vector<double> NodeContext::reals(Name name) {
  return get<std::vector<double>>(name, "a list of floats");
}

std::string NodeContext::text(Name name) { return get<std::string>(name, "a string"); }

std::vector<std::string> NodeContext::texts(Name name) {
  return get<std::vector<std::string>>(name, "a list of strings");
}

std::string_view NodeContext::choice(Name name, std::initializer_list<std::string_view> options) {
  if (!has(name)) return *options.begin();
  const std::string given = text(name);
  const auto* found = std::ranges::find(options, given);
  if (found == options.end()) {
    refuse_node("its attribute {} is {}; supported: {}", name, quote(given),
                fmt::join(options.begin(), options.end(), ", "));
  }
  return *found;
}

const TensorDef& NodeContext::tensor(Name name) { return get<TensorDef>(name, "a tensor"); }

const GraphDef& NodeContext::branch(Name name) {
  return *get<std::shared_ptr<GraphDef>>(name, "a graph");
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
  for (const auto& [name, attribute] : attributes_) {
    if (!seen_attributes_.contains(name)) {
      refuse_node("its attribute {} is not supported", quote(name));
    }
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] && !seen_inputs_.contains(i)) {
      refuse_node("its input {} is not supported", quote(node_.inputs[i]));
    }
  }
  for (std::size_t i = outputs_.size(); i < node_.outputs.size(); ++i) {
    if (wants(i)) refuse_node("its output {} is not supported", quote(node_.outputs[i]));
  }
  return std::move(outputs_);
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
