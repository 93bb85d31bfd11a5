#include "runtime/host/by_rule.h"

#include <algorithm>

#include "frontend/onnx/held_integers.h"
#include "frontend/onnx/node_context.h"

namespace aoe::host {
namespace {

using onnx::FloatInputs;
using onnx::TensorOrSequence;

/// Applies a rule to values of any type. Where graphs lack a type, a wider one stands in for it.
class RuleRun {
 public:
  /// With `in_float64`, float64 stands in for the type of the first input. An input without
  /// data is known only by its shape.
  RuleRun(const onnx::NodeDef& node, const onnx::Rule& rule, std::span<const Value* const> inputs,
          bool in_float64)
      : rule_(rule) {
    builder_.fold_everything();
    has_all_data_ =
        std::ranges::all_of(inputs, [](auto* x) { return !x || x->type == 0 || x->data; });
    if (in_float64) promoted_ = inputs[0]->type;
    std::vector<std::optional<TensorOrSequence>> arguments;
    for (const Value* input : inputs) {
      arguments.push_back(input != nullptr ? std::optional(argument(*input)) : std::nullopt);
    }
    const bool float64 = first_float_ != 0 && stand_in(first_float_) == kDouble;
    builder_.set_float64_mode(float64 && rule.floats != FloatInputs::Raw);
    onnx::NodeContext op(builder_, node, node.opset, attributes_of(node), std::move(arguments));
    rule.convert(op);
    builder_.set_float64_mode(false);
    results_ = op.finish();
  }

  [[nodiscard]] std::size_t size() const { return results_.size(); }
  [[nodiscard]] bool is_sequence(std::size_t index) const {
    return results_[index].sequence.has_value();
  }
  [[nodiscard]] Dims shape(std::size_t index) const { return builder_.shape(results_[index].id); }
  ElementType type(std::size_t index) {
    const TensorOrSequence& result = results_[index];
    return result.held_type != 0 ? result.held_type : own_type(result.id);
  }

  Value compute(std::size_t index) {
    const TensorOrSequence& result = results_[index];
    if (!result.sequence) return tensor(result.id, type(index));
    auto parts = std::make_shared<std::vector<Value>>();
    for (const graph::ValueId id : *result.sequence) parts->push_back(tensor(id, own_type(id)));
    return {.sequence = std::move(parts)};
  }

 private:
  [[nodiscard]] ElementType stand_in(ElementType type) const {
    // Only constants can be float64 in a graph.
    if (type == promoted_ || type == kDouble) return has_all_data_ ? kDouble : kFloat;
    const bool widened = is_floating(type) && rule_.floats == FloatInputs::Widened;
    return onnx::dtype_of(type) && !widened ? type
                                            : computing_type(type == kUint64 ? kInt64 : type);
  }

  TensorOrSequence argument(const Value& value) {
    if (value.sequence) {
      std::vector<graph::ValueId> parts;
      for (const Value& part : *value.sequence) parts.push_back(argument(part).id);
      return {.sequence = std::move(parts)};
    }
    require(value.type != 0, "an input is an optional that holds nothing");
    const std::optional<onnx::IntegerType> held = onnx::held_integer(value.type);
    const bool as_held = held && rule_.held == onnx::HeldIntegers::Read;
    const ElementType type = as_held ? onnx::element_type(held->dtype()) : stand_in(value.type);
    ElementType& first = is_floating(type) ? first_float_ : first_integer_;
    if (first == 0 && !as_held) first = value.type;
    const auto described = graph::contiguous(value.shape, onnx::supported_dtype(type));
    return {.id = value.data ? builder_.weight(described, cast(value, type).data, type == kDouble)
                             : builder_.input("", described),
            .held_type = as_held ? value.type : 0};
  }

  /// ONNX gives a result the type of the first input of its kind.
  ElementType own_type(graph::ValueId id) {
    const ElementType type = onnx::element_type_of(builder_, id);
    const ElementType first = is_floating(type) ? first_float_ : first_integer_;
    return first != 0 && stand_in(first) == type ? first : type;
  }

  Value tensor(graph::ValueId id, ElementType type) {
    const ElementType computed = onnx::element_type_of(builder_, id);
    if (builder_.elements(id) == 0) return allocate(type, builder_.shape(id));
    return cast({computed, builder_.shape(id), std::const_pointer_cast<char>(builder_.data(id))},
                type);
  }

  const onnx::Rule& rule_;
  onnx::ModelBuilder builder_;
  bool has_all_data_ = true;
  ElementType promoted_ = 0;
  ElementType first_float_ = 0;
  ElementType first_integer_ = 0;
  std::vector<TensorOrSequence> results_;
};

std::unique_ptr<RuleRun> run_rule(const onnx::NodeDef& node, const onnx::Rule& rule,
                                  std::span<const Value* const> inputs) {
  try {
    return std::make_unique<RuleRun>(node, rule, inputs, false);
  } catch (const onnx::NeedsHost&) {
    // Many rules take only floats, and some nodes ask for float64.
    if (inputs.empty() || inputs[0] == nullptr || inputs[0]->type == 0) throw;
    return std::make_unique<RuleRun>(node, rule, inputs, true);
  }
}

/// Applies the rule with `size` for each size that is open.
std::vector<StaticType> infer_at(const onnx::NodeDef& node, const onnx::Rule& rule,
                                 std::span<const StaticType> inputs,
                                 std::span<const Value* const> constants, int64_t size) {
  std::vector<Value> shapes(inputs.size());
  std::vector<const Value*> values(inputs.size());
  bool open = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i < constants.size()) values[i] = constants[i];
    if (values[i] != nullptr || node.inputs.at(i).empty()) continue;
    if (inputs[i].type == 0 || !inputs[i].shape) return {};
    shapes[i] = {inputs[i].type, *inputs[i].shape};
    open = open || std::ranges::count(shapes[i].shape, -1) > 0;
    std::ranges::replace(shapes[i].shape, int64_t{-1}, size);
    values[i] = &shapes[i];
  }
  const std::unique_ptr<RuleRun> run = run_rule(node, rule, values);
  std::vector<StaticType> types(std::min(run->size(), node.outputs.size()));
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (run->is_sequence(i)) continue;
    types[i] = {run->type(i), open ? Dims(run->shape(i).size(), -1) : run->shape(i)};
  }
  return types;
}

}  // namespace

Compute compute_by_rule(const onnx::NodeDef& node) {
  const onnx::Rule* rule = onnx::find_rule(node.op);
  require(rule != nullptr, "the operator is not supported");
  return [node, rule](const Call& call) {
    const std::unique_ptr<RuleRun> run = run_rule(node, *rule, call.inputs);
    for (std::size_t i = 0; i < std::min(run->size(), call.outputs.size()); ++i) {
      if (!node.outputs[i].empty()) call.outputs[i] = run->compute(i);
    }
  };
}

std::vector<StaticType> infer_by_rule(const onnx::NodeDef& node, std::span<const StaticType> inputs,
                                      std::span<const Value* const> constants) {
  const onnx::Rule* rule = onnx::find_rule(node.op);
  if (rule == nullptr) return {};
  // A window needs a size that is large enough, and broadcasting needs 1.
  for (const int64_t size : {48, 1}) {
    try {
      return infer_at(node, *rule, inputs, constants, size);
    } catch (const std::invalid_argument&) {
      continue;  // If the node is not valid, its first run says why.
    }
  }
  return {};
}

}  // namespace aoe::host
