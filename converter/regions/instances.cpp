#include "converter/regions/instances.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "frontend/onnx/translate.h"

namespace aoe::regions {
namespace {

bool is_shape_operand(const NodeDef& node, std::size_t input) {
  const std::string op = op_of(node);
  if (op == "Resize") return input == 3;
  return input == 1 && (op == "Reshape" || op == "Expand" || op == "Tile" || op == "Pad");
}

bool same_weight(const graph::Model& a, const graph::Model& b, std::size_t input) {
  const char* first = a.weights[input].get();
  const char* second = b.weights[input].get();
  if (first == nullptr || second == nullptr) return first == second;
  const graph::TensorType& type = a.graph.type(a.graph.inputs[input]);
  return type == b.graph.type(b.graph.inputs[input]) &&
         (first == second || std::memcmp(first, second, type.span_bytes()) == 0);
}

bool same_but_for_sizes(const graph::Model& a, const graph::Model& b) {
  const auto alike = [](const graph::Node& x, const graph::Node& y) {
    return x.op == y.op && x.inputs == y.inputs && x.outputs == y.outputs &&
           (x.op == graph::Opcode::View || x.op == graph::Opcode::Constant ||
            x.attributes == y.attributes);
  };
  if (a.graph.inputs != b.graph.inputs || a.graph.outputs != b.graph.outputs ||
      !std::ranges::equal(a.graph.nodes, b.graph.nodes, alike)) {
    return false;
  }
  for (std::size_t i = 0; i < a.weights.size(); ++i) {
    if (!same_weight(a, b, i)) return false;
  }
  return true;
}

std::optional<plan::SizeScalar> fit_literal(const std::vector<double>& literals,
                                            graph::ExtentFitter& fitter) {
  const bool reciprocal = std::abs(literals[0]) < 1;
  Dims sizes;
  for (const double literal : literals) {
    const double size = reciprocal ? 1 / literal : literal;
    if (!(std::abs(size) <= graph::kMaxElements) || std::abs(size - std::round(size)) > 1e-3)
      return std::nullopt;
    sizes.push_back(std::llround(size));
  }
  const std::optional<Extent> size = fitter.fit(sizes);
  return size ? std::optional(plan::SizeScalar{*size, reciprocal}) : std::nullopt;
}

}  // namespace

bool is_read_at_run_time(const NodeDef& node, std::size_t input, const Values& values) {
  const Facts* facts = values.input(node, input);
  return facts != nullptr && !facts->is_constant() &&
         !(is_shape_operand(node, input) && facts->known_elements());
}

NodeGroup::NodeGroup(const std::vector<const NodeDef*>& nodes, Names outputs, const Values& values,
                     const SizeSolver& sizes)
    : values_(values) {
  onnx::GraphDef& graph = model_.graph;
  std::set<std::string> defined;
  const auto resolved = [&](const std::optional<Extents>& given) {
    Extents extents = sizes.resolve(given.value());
    std::ranges::copy_if(extents, std::back_inserter(open_sizes_),
                         [](const Extent& extent) { return !extent.constant(); });
    return extents;
  };
  for (const NodeDef* given : nodes) {
    NodeDef node = *given;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      std::string& name = node.inputs[i];
      if (name.empty()) continue;
      const Facts& facts = values[name];
      if (facts.is_constant()) {
        add_constant(name, defined);
      } else if (!is_read_at_run_time(*given, i, values)) {
        // Another node may read the same value as data. No name of a file has this character.
        name += std::string(1, '\0') + std::to_string(shape_operands_.size());
        shape_operands_.push_back(resolved(facts.known_elements()));
        graph.initializers.push_back({name, facts.type, fixed_shape(facts.shape).value()});
      } else if (defined.insert(name).second) {
        inputs_.push_back(name);
        input_shapes_.push_back(resolved(facts.shape));
        graph.inputs.push_back({name, facts.type});
      }
    }
    defined.insert(node.outputs.begin(), node.outputs.end());
    graph.nodes.push_back(std::move(node));
  }
  for (std::string& name : outputs) graph.outputs.push_back({std::move(name)});
  std::ranges::move(constants_, std::back_inserter(graph.initializers));
}

// The rules get the nodes that compute a constant, and not its value, so that a quantised weight
// stays narrow, and a transposed one is not copied.
void NodeGroup::add_constant(const std::string& name, std::set<std::string>& defined) {
  for (Names pending{name}; !pending.empty();) {
    const std::string next = pending.back();
    const Facts& facts = values_[next];
    const std::size_t waiting = pending.size();
    if (facts.producer && !defined.contains(next)) {
      std::ranges::copy_if(
          facts.producer->inputs, std::back_inserter(pending),
          [&](const std::string& one) { return !one.empty() && !defined.contains(one); });
      if (pending.size() > waiting) continue;
      model_.graph.nodes.push_back(*facts.producer);
      defined.insert(facts.producer->outputs.begin(), facts.producer->outputs.end());
    } else if (defined.insert(next).second) {
      constants_.push_back(facts.tensor.value());
    }
    pending.pop_back();
  }
}

std::vector<graph::Model> NodeGroup::instances(std::span<const Dims> points) const {
  const bool open = !open_sizes_.empty();
  std::vector<graph::Model> models;
  onnx::ModelDef sized = model_;
  for (const Dims& point : open ? points : points.first(1)) {
    for (std::size_t i = 0; i < shape_operands_.size(); ++i) {
      onnx::TensorDef& tensor = sized.graph.initializers[i];
      tensor.data =
          integer_tensor(tensor.type, tensor.shape, evaluate_all(shape_operands_[i], point)).data;
    }
    std::vector<Dims> shapes;
    for (const Extents& shape : input_shapes_) shapes.push_back(evaluate_all(shape, point));
    graph::Model& model = models.emplace_back(onnx::translate(sized, shapes, open));
    // Some rules unpack their weights, and one copy is enough.
    for (std::size_t i = 0;
         i < model.weights.size() && model.weights.size() == models[0].weights.size(); ++i) {
      if (same_weight(models[0], model, i)) model.weights[i] = models[0].weights[i];
    }
  }
  return models;
}

std::optional<std::vector<plan::SizeScalar>> unify_instances(std::span<graph::Model> instances,
                                                             graph::ExtentFitter& fitter) {
  const auto like_first = [&](const graph::Model& one) {
    return same_but_for_sizes(instances[0], one);
  };
  if (!std::ranges::all_of(instances, like_first)) return std::nullopt;
  std::vector<plan::SizeScalar> scalars;
  std::set<graph::ValueId> replaced;
  for (std::size_t n = 0; n < instances[0].graph.nodes.size(); ++n) {
    const graph::Node& node = instances[0].graph.nodes[n];
    if (node.op != graph::Opcode::Constant) continue;
    std::vector<double> literals;
    for (const graph::Model& one : instances) literals.push_back(one.graph.nodes[n].real("value"));
    if (std::isnan(literals[0]) || std::ranges::min(literals) == std::ranges::max(literals))
      continue;
    const std::optional<plan::SizeScalar> scalar = fit_literal(literals, fitter);
    if (!scalar) return std::nullopt;
    scalars.push_back(*scalar);
    replaced.insert(node.outputs[0]);
  }
  for (graph::Model& one : instances) {
    std::erase_if(one.graph.nodes,
                  [&](const graph::Node& node) { return replaced.contains(node.outputs[0]); });
    for (const graph::ValueId id : replaced) {
      one.graph.values[id].role = graph::Role::Scalar;
      one.graph.inputs.push_back(id);
      one.input_names.emplace_back();
      one.weights.emplace_back();
    }
  }
  return scalars;
}

}  // namespace aoe::regions
