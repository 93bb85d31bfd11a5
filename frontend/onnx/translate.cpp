#include "frontend/onnx/translate.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/prepare.h"
#include "frontend/onnx/refuse.h"

namespace aoe::onnx {
namespace {

using Arguments = std::vector<std::optional<TensorOrSequence>>;

/// The values that one graph's names refer to.
struct Scope {
  Scope* outer = nullptr;  ///< A branch sees the graph around it.
  std::int64_t opset = 0;
  AttributeRefs parameters;  ///< The attributes of the enclosing function call.
  std::unordered_map<std::string_view, std::optional<TensorOrSequence>> values;
  std::unordered_map<std::string_view, const TensorDef*> initializers;
};

/// The type of `held_integers.h` that a rule's results inherit from its inputs, or 0. Refuses such
/// an input if the rule would take it for the wider dtype.
ElementType moved_held_type(const Rule& rule, const NodeDef& node, const Arguments& inputs) {
  for (std::size_t i = 0; i < inputs.size() && rule.held == HeldIntegers::Refused; ++i) {
    const ElementType type = inputs[i].value_or(TensorOrSequence{}).held_type;
    if (type == 0) continue;
    if (rule.floats != FloatInputs::Moved)
      leave_to_host("its input {} is {}, which is not supported", quote(node.inputs[i]),
                    type_name(type));
    return type;
  }
  return 0;
}

class Translator {
 public:
  Translator(const ModelDef& model, bool open) : model_(model) {
    if (open) builder_.open_sizes();
  }

  graph::Model run(const std::vector<Dims>& shapes) {
    Scope scope{.opset = model_.opset};
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const ValueDef& input = model_.graph.inputs[i];
      if (!dtype_of(input.type))
        leave_to_host("input {} is {}, which is not supported", quote(input.name),
                      type_name(input.type));
      const graph::TensorType type = graph::contiguous(shapes[i], supported_dtype(input.type));
      scope.values[input.name] = TensorOrSequence{builder_.input(input.name, type)};
    }
    const std::vector<TensorOrSequence> results = walk(model_.graph, scope, 0);
    for (std::size_t i = 0; i < results.size(); ++i) output(model_.graph.outputs[i], results[i]);
    return builder_.finish();
  }

 private:
  void output(const ValueDef& declared, const TensorOrSequence& result) {
    const std::string name = "output " + quote(declared.name);
    if (result.sequence) leave_to_host("{} is a sequence, and only tensors are supported", name);
    if (const ElementType own = builder_.is_float64(result.id) ? kDouble : result.held_type;
        own != 0)
      leave_to_host("{} is {}, which is not supported", name, type_name(own));
    const ElementType type = element_type(builder_.dtype(result.id));
    require(declared.type == 0 || declared.type == type,
            fmt::format("{} is declared as {}, but computed as {}", name, type_name(declared.type),
                        type_name(type)));
    builder_.output(declared.name, result.id);
  }

  std::vector<TensorOrSequence> walk(const GraphDef& graph, Scope& scope, int depth) {
    require(depth <= kMaxDepth, "its functions and branches are nested too deeply");
    for (const TensorDef& tensor : graph.initializers) scope.initializers[tensor.name] = &tensor;
    for (const NodeDef& node : graph.nodes) {
      if (++visited_ > kMaxNodes || builder_.graph.nodes.size() > kMaxNodes) {
        throw std::invalid_argument(fmt::format("it has more than {} nodes", kMaxNodes));
      }
      try {
        const ValueId first = builder_.graph.values.size();
        const std::vector<TensorOrSequence> results = convert(node, scope, depth);
        builder_.name_values(
            node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name, first);
        for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
          scope.values[node.outputs[i]] = results[i];
        }
      } catch (const NeedsHost& cause) {
        throw NeedsHost(in_node(node, cause.what()));
      } catch (const std::invalid_argument& cause) {
        throw std::invalid_argument(in_node(node, cause.what()));
      }
    }
    std::vector<TensorOrSequence> results;
    for (const ValueDef& output : graph.outputs) {
      const std::optional<TensorOrSequence> result = look_up(output.name, scope);
      if (!result) throw std::invalid_argument("output " + quote(output.name) + " has no value");
      results.push_back(*result);
    }
    return results;
  }

  std::optional<TensorOrSequence> look_up(const std::string& name, Scope& scope) {
    for (Scope* at = &scope; at != nullptr && !name.empty(); at = at->outer) {
      if (const auto found = at->values.find(name); found != at->values.end()) return found->second;
      if (const auto found = at->initializers.find(name); found != at->initializers.end()) {
        return at->values[found->first] = held_constant_of(builder_, *found->second);
      }
    }
    return std::nullopt;
  }

  std::vector<TensorOrSequence> convert(const NodeDef& node, Scope& scope, int depth) {
    AttributeRefs attributes;
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.reference.empty()) {
        attributes[name] = &attribute;
      } else if (scope.parameters.contains(attribute.reference)) {
        attributes[name] = scope.parameters.at(attribute.reference);
      }
    }
    Arguments inputs;
    for (const std::string& name : node.inputs) inputs.push_back(look_up(name, scope));
    if (const Rule* rule = find_rule(node.op)) {
      return apply(*rule, node, node.opset != 0 ? node.opset : scope.opset, std::move(attributes),
                   std::move(inputs));
    }
    if (!is_branch(node.op)) return call(node, std::move(attributes), inputs, depth);

    NodeContext op(builder_, node, scope.opset, std::move(attributes), std::move(inputs));
    const GraphDef& yes = op.branch("then_branch");
    const GraphDef& no = op.branch("else_branch");
    Scope inner{&scope, scope.opset, scope.parameters};
    for (TensorOrSequence& result : walk(op.known_integer(0) != 0 ? yes : no, inner, depth + 1)) {
      op.output(std::move(result));
    }
    return op.finish();
  }

  std::vector<TensorOrSequence> call(const NodeDef& node, AttributeRefs attributes,
                                     const Arguments& inputs, int depth) {
    const auto found = model_.functions.find(node.op);
    if (found == model_.functions.end()) leave_to_host("no kernel computes it");
    const auto& [body, defaults, opset] = found->second;
    require(inputs.size() <= body.inputs.size() && node.outputs.size() <= body.outputs.size(),
            "it has more inputs or outputs than its function");
    Scope scope{nullptr, opset, std::move(attributes)};
    for (const auto& [name, attribute] : defaults) scope.parameters.emplace(name, &attribute);
    for (std::size_t i = 0; i < inputs.size(); ++i) scope.values[body.inputs[i].name] = inputs[i];
    return walk(body, scope, depth + 1);
  }

  std::vector<TensorOrSequence> apply(const Rule& rule, const NodeDef& node, std::int64_t opset,
                                      AttributeRefs attributes, Arguments inputs) {
    const ElementType held_type = moved_held_type(rule, node, inputs);
    // ONNX gives a floating-point result the type of the first such input.
    std::optional<TensorOrSequence> first;
    const auto is_unrounded = [&](const auto& input) {
      return input && unrounded_.contains(input->id);
    };
    const bool widened =
        rule.floats == FloatInputs::Widened ||
        (rule.floats == FloatInputs::Moved && std::ranges::any_of(inputs, is_unrounded));
    for (std::optional<TensorOrSequence>& input : inputs) {
      if (!input || input->sequence || !graph::is_float(builder_.dtype(input->id))) continue;
      if (!first) first = input;
      if (!widened || builder_.dtype(input->id) == DType::Float32) continue;
      input->id =
          is_unrounded(input) ? unrounded_.at(input->id) : builder_.cast(input->id, DType::Float32);
    }
    const bool float64 = first && rule.floats != FloatInputs::Raw && builder_.is_float64(first->id);
    builder_.set_float64_mode(float64);
    NodeContext op(builder_, node, opset, std::move(attributes), std::move(inputs));
    rule.convert(op);
    builder_.set_float64_mode(false);
    std::vector<TensorOrSequence> results = op.finish();
    for (TensorOrSequence& result : results) {
      if (result.sequence) continue;
      if (held_type != 0 && !graph::is_float(builder_.dtype(result.id)))
        result.held_type = held_type;
      if (result.unrounded) unrounded_[result.id] = *result.unrounded;
      builder_.check_size(result.id);
      const bool needs_folding =
          builder_.is_float64(result.id) || (float64 && !builder_.depends_on_input(result.id));
      if (needs_folding && !builder_.is_known(result.id))
        leave_to_host("it computes in float64, which kernels support only for small constants");
      if (!first || !widened || builder_.dtype(first->id) == DType::Float32 ||
          builder_.dtype(result.id) != DType::Float32) {
        continue;
      }
      const ValueId wide =
          std::exchange(result.id, builder_.cast(result.id, builder_.dtype(first->id)));
      // Constants are rounded after every operator, as their type requires.
      if (!builder_.is_known(result.id)) unrounded_[result.id] = wide;
    }
    return results;
  }

  const ModelDef& model_;
  ModelBuilder builder_;
  /// Maps a 16-bit result to its float32 value before rounding. The next operator reads that value,
  /// which is more exact, and keeps casts out of the patterns that passes recognise.
  std::unordered_map<ValueId, ValueId> unrounded_;
  std::size_t visited_ = 0;
};

}  // namespace

graph::Model translate(const ModelDef& model, const std::vector<Dims>& shapes, bool open) {
  return Translator(model, open).run(shapes);
}

}  // namespace aoe::onnx
