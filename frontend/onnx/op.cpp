#include "frontend/onnx/op.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace aoe::onnx {
namespace {

template <class... Args>
[[noreturn]] void refuse_node(fmt::format_string<Args...> format, Args&&... args) {
  throw std::invalid_argument(fmt::format(format, std::forward<Args>(args)...));
}

Rules make_rules() {
  Rules all;
  for (const auto add :
       {add_attention_rules, add_constant_rules, add_convolution_rules, add_elementwise_rules,
        add_indexing_rules, add_norm_rules, add_pooling_rules, add_product_rules,
        add_quantization_rules, add_recurrent_rules, add_reduction_rules, add_resize_rules,
        add_sequence_rules, add_shape_rules}) {
    add(all);
  }
  return all;
}

}  // namespace

void require(bool holds, std::string_view reason) {
  if (!holds) refuse_node("{}", reason);
}

Op::Op(Draft& into, const NodeDef& node, std::int64_t version, AttributeRefs attributes,
       std::vector<std::optional<Binding>> inputs)
    : draft(into),
      graph(into.graph),
      opset(version),
      node_(node),
      attributes_(std::move(attributes)),
      inputs_(std::move(inputs)) {}

bool Op::has(std::size_t index) {
  seen_inputs_.insert(index);
  return index < inputs_.size() && inputs_[index].has_value();
}

const Binding& Op::binding(std::size_t index) {
  if (!has(index)) refuse_node("its input {} is missing", index);
  return inputs_[index].value();
}

ValueId Op::input(std::size_t index) {
  const Binding& given = binding(index);
  if (given.sequence) refuse_node("its input {} is a sequence", quote(node_.inputs[index]));
  return given.id;
}

ValueId Op::float_input(std::size_t index) {
  const ValueId id = input(index);
  if (!graph::is_float(draft.dtype(id))) {
    refuse_node("its input {} is {}, and only floating-point types are supported there",
                quote(node_.inputs[index]), graph::dtype_name(draft.dtype(id)));
  }
  return id;
}

std::vector<ValueId> Op::inputs() {
  std::vector<ValueId> all{input(0)};
  while (all.size() < inputs_.size()) all.push_back(input(all.size()));
  return all;
}

ValueId Op::known(std::size_t index) {
  const ValueId id = input(index);
  if (!draft.is_known(id)) {
    refuse_node("its input {} must be a constant, but is known only when the model runs",
                quote(node_.inputs[index]));
  }
  return id;
}

Dims Op::known_integers(std::size_t index) {
  const ValueId id = known(index);
  if (graph::is_float(draft.dtype(id))) {
    refuse_node("its input {} must hold integers", quote(node_.inputs[index]));
  }
  return draft.read_integers(id);
}

std::int64_t Op::known_integer(std::size_t index) {
  const Dims values = known_integers(index);
  if (values.size() != 1)
    refuse_node("its input {} must be one number", quote(node_.inputs[index]));
  return values.front();
}

std::vector<double> Op::known_reals(std::size_t index) { return draft.read_reals(known(index)); }

bool Op::has(Name name) {
  const auto found = attributes_.find(name);
  if (found != attributes_.end()) seen_attributes_.insert(found->first);
  return found != attributes_.end();
}

template <class T>
const T& Op::get(Name name, std::string_view kind) {
  if (!has(name)) refuse_node("its attribute {} is missing", name);
  const T* value = std::get_if<T>(&attributes_.at(name)->value);
  if (value == nullptr) refuse_node("its attribute {} must be {}", name, kind);
  return *value;
}

std::int64_t Op::integer(Name name, std::optional<std::int64_t> fallback) {
  return fallback && !has(name) ? *fallback : get<std::int64_t>(name, "an integer");
}

bool Op::flag(Name name, bool fallback) { return integer(name, fallback ? 1 : 0) != 0; }

double Op::real(Name name, std::optional<double> fallback) {
  // ONNX's defaults are float32, like the values in a file.
  return fallback && !has(name) ? static_cast<float>(*fallback) : get<double>(name, "a float");
}

Dims Op::integers(Name name, std::optional<Dims> fallback) {
  return fallback && !has(name) ? *std::move(fallback) : get<Dims>(name, "a list of integers");
}

std::vector<double> Op::reals(Name name) {
  return get<std::vector<double>>(name, "a list of floats");
}

std::string Op::text(Name name) { return get<std::string>(name, "a string"); }

std::vector<std::string> Op::texts(Name name) {
  return get<std::vector<std::string>>(name, "a list of strings");
}

std::string_view Op::choice(Name name, std::initializer_list<std::string_view> options) {
  if (!has(name)) return *options.begin();
  const std::string given = text(name);
  const auto* found = std::ranges::find(options, given);
  if (found == options.end()) {
    refuse_node("its attribute {} is {}; supported: {}", name, quote(given),
                fmt::join(options.begin(), options.end(), ", "));
  }
  return *found;
}

const TensorDef& Op::tensor(Name name) { return get<TensorDef>(name, "a tensor"); }

const GraphDef& Op::branch(Name name) { return *get<std::shared_ptr<GraphDef>>(name, "a graph"); }

std::optional<Dims> Op::list(Name name, std::size_t index, std::int64_t since) {
  if (opset >= since) return has(index) ? std::optional(known_integers(index)) : std::nullopt;
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

bool Op::wants(std::size_t index) const {
  return index < node_.outputs.size() && !node_.outputs[index].empty();
}

std::vector<Binding> Op::finish() {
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

std::int64_t axis_of(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count)
    refuse_node("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

Dims axes_of(Dims axes, std::size_t rank) {
  for (std::int64_t& axis : axes) axis = axis_of(axis, rank);
  require(std::set(axes.begin(), axes.end()).size() == axes.size(), "an axis is listed twice");
  return axes;
}

Dims axis_range(std::size_t first, std::size_t last) {
  Dims axes(std::max(first, last) - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

DType supported_dtype(ElementType type) {
  const std::optional<DType> dtype = type == kDouble ? DType::Float32 : dtype_of(type);
  if (!dtype) refuse_node("the type {} is not supported", type_name(type));
  return *dtype;
}

ElementType element_type_of(Draft& draft, ValueId id) {
  return draft.is_float64(id) ? kDouble : element_type(draft.dtype(id));
}

ValueId constant_of(Draft& draft, const TensorDef& tensor) {
  const DType dtype = supported_dtype(tensor.type);
  return draft.weight(graph::contiguous(tensor.shape, dtype), tensor.data, tensor.type == kDouble);
}

const Rules& rules() {
  static const Rules all = make_rules();
  return all;
}

const Rule* find_rule(const OperatorId& op) {
  const auto& [domain, name, overload] = op;
  const auto found = rules().find(name);
  return domain.empty() && found != rules().end() ? &found->second : nullptr;
}

bool is_branch(const OperatorId& op) { return op == OperatorId{"", "If", ""}; }

}  // namespace aoe::onnx
