#include "converter/regions/flatten.h"

#include <fmt/format.h>

#include <utility>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/prepare.h"

namespace aoe::regions {
namespace {

class Flattener {
 public:
  Flattener(const onnx::ModelDef& model, Values& values) : model_(model), values_(values) {}

  struct Scope {
    const Scope* outer = nullptr;
    std::int64_t opset = 0;
    onnx::AttributeDefs parameters;  ///< The attributes of the enclosing function call.
    std::unordered_map<std::string, std::string> names;
  };

  onnx::GraphDef copy_graph(const onnx::GraphDef& graph, Scope scope) {
    onnx::GraphDef flat{graph.inputs, graph.outputs};
    for (onnx::ValueDef& input : flat.inputs) input.name = define(input.name, scope);
    copy_nodes(graph, scope, flat.nodes);
    for (onnx::ValueDef& output : flat.outputs) {
      const std::string given = std::exchange(output.name, renamed(output.name, scope));
      onnx::require(!output.name.empty(), "output " + onnx::quote(given) + " has no value");
    }
    return flat;
  }

 private:
  std::string define(const std::string& name, Scope& scope) {
    return name.empty() ? "" : scope.names[name] = values_.add(name);
  }

  static std::string renamed(const std::string& name, const Scope& scope) {
    for (const Scope* at = &scope; at != nullptr; at = at->outer) {
      if (const auto found = at->names.find(name); found != at->names.end()) return found->second;
    }
    return "";
  }

  void copy_nodes(const onnx::GraphDef& graph, Scope& scope, std::vector<NodeDef>& into) {
    for (const onnx::TensorDef& tensor : graph.initializers)
      values_.set_constant(define(tensor.name, scope), tensor);
    for (const NodeDef& given : graph.nodes) {
      if (++visited_ > onnx::kMaxNodes)
        throw std::invalid_argument(fmt::format("it has more than {} nodes", onnx::kMaxNodes));
      NodeDef node{given.op, given.name, {}, given.outputs, attributes(given, scope), scope.opset};
      for (const std::string& name : given.inputs) node.inputs.push_back(renamed(name, scope));
      const auto function = model_.functions.find(node.op);
      if (function != model_.functions.end() && onnx::find_rule(node.op) == nullptr) {
        inline_call(std::move(node), function->second, scope, into);
        continue;
      }
      for (std::string& name : node.outputs) name = define(name, scope);
      into.push_back(std::move(node));
    }
  }

  onnx::AttributeDefs attributes(const NodeDef& node, const Scope& scope) {
    onnx::AttributeDefs all;
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<onnx::GraphDef>>(&attribute.value)) {
        all[name].value = std::make_shared<onnx::GraphDef>(
            copy_graph(**body, {&scope, scope.opset, scope.parameters}));
      } else if (attribute.reference.empty()) {
        all[name] = attribute;
      } else if (scope.parameters.contains(attribute.reference)) {
        all[name] = scope.parameters.at(attribute.reference);
      }
    }
    return all;
  }

  void inline_call(NodeDef call, const onnx::FunctionDef& function, Scope& caller,
                   std::vector<NodeDef>& into) {
    const onnx::GraphDef& body = function.body;
    onnx::require(
        call.inputs.size() <= body.inputs.size() && call.outputs.size() <= body.outputs.size(),
        onnx::in_node(call, "it has more inputs or outputs than its function"));
    Scope scope{nullptr, function.opset, std::move(call.attributes)};
    scope.parameters.insert(function.defaults.begin(), function.defaults.end());
    for (std::size_t i = 0; i < call.inputs.size(); ++i)
      scope.names[body.inputs[i].name] = call.inputs[i];
    copy_nodes(body, scope, into);
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (!call.outputs[i].empty())
        caller.names[call.outputs[i]] = renamed(body.outputs[i].name, scope);
    }
  }

  const onnx::ModelDef& model_;
  Values& values_;
  std::size_t visited_ = 0;
};

}  // namespace

onnx::GraphDef flatten(const onnx::ModelDef& model, Values& values) {
  return Flattener(model, values).copy_graph(model.graph, {.opset = model.opset});
}

}  // namespace aoe::regions
