#include "converter/regions/inference.h"

#include <algorithm>
#include <stdexcept>

#include "converter/regions/control_flow.h"
#include "converter/regions/host_types.h"
#include "converter/regions/instances.h"
#include "converter/regions/loops.h"
#include "converter/regions/operands.h"
#include "converter/regions/shape_rules.h"
#include "converter/regions/size_arithmetic.h"
#include "converter/regions/windows.h"
#include "frontend/onnx/node_context.h"
#include "runtime/host/types.h"

namespace aoe::regions {
namespace {

/// The size that kernels are chosen for, where nothing tells what the data will give.
constexpr std::int64_t kTypicalDataSize = 128;

/// An error that already names its node.
struct NodeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

template <class Test>
bool all_inputs(const NodeDef& node, const Values& values, const Test& test) {
  return std::ranges::all_of(
      node.inputs, [&](const std::string& name) { return name.empty() || test(values[name]); });
}

bool is_small(const Facts& facts, std::int64_t most) {
  const std::optional<Dims> shape = fixed_shape(facts.shape);
  return shape && graph::contiguous(*shape).elements() <= most;
}

/// Whether no size is fixed, not even that of the features. Indices and masks do not count, as they
/// often have only a batch and a length.
bool is_wholly_open(const Facts& facts) {
  const Extents& shape = facts.shape.value();
  const bool is_data =
      host::is_floating(facts.type) || facts.type == host::kInt8 || facts.type == host::kUint8;
  return is_data && !shape.empty() && std::ranges::none_of(shape, [](const Extent& size) {
           return size.constant().has_value();
         });
}

/// Whether a constant that the node computes is better left to the rules than computed now.
bool keeps_producer(const NodeDef& node, const Values& values) {
  constexpr std::int64_t kMostElements = 1024;
  static const std::set<std::string> growing{
      "ConstantOfShape", "Expand", "EyeLike", "OneHot", "Pad", "Range", "Resize", "Tile"};
  const std::string op = op_of(node);
  return growing.contains(op) || op.ends_with("DequantizeLinear") ||
         !all_inputs(node, values,
                     [](const Facts& facts) { return is_small(facts, kMostElements); });
}

Names wanted_outputs(const NodeDef& node) {
  Names names = node.outputs;
  std::erase(names, "");
  return names;
}

bool has_heavy_node(const graph::Model& model) {
  const graph::Graph& graph = model.graph;
  return std::ranges::any_of(graph.nodes, [&](const graph::Node& node) {
    const graph::OpKind kind = kind_of(node);
    const bool table = is_heavy(node) && is_float(graph.type(node.inputs[0]).dtype) &&
                       graph.values[node.inputs[0]].role == graph::Role::Constant;
    return kind == graph::OpKind::Contraction || kind == graph::OpKind::Attention || table;
  });
}

}  // namespace

/// What importing a node showed.
struct Inference::Probe {
  bool uniform = false;  ///< The graph is the same at every size, and every size was fitted.
  bool heavy = false;
  std::string why_not;
  std::vector<std::pair<onnx::ElementType, PartialExtents>> outputs;  ///< Those that have a name.
};

NodeWriter Inference::writer_for(const NodeDef& node) {
  return {values_, node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name,
          [this](NodeDef written) { add(std::move(written)); }};
}

void Inference::define(const std::string& name, onnx::ElementType type,
                       const std::optional<PartialExtents>& shape, const Dims& typical,
                       std::vector<Definition>& definitions) {
  if (name.empty()) return;
  Facts& facts = values_[name] = {type};
  if (!shape || type == 0) return;
  Extents& extents = facts.shape.emplace();
  for (const std::optional<Extent>& known : *shape) {
    const std::size_t axis = extents.size();
    if (known && body_.sizes.note_size(*known)) {
      extents.push_back(body_.sizes.resolve(*known));
      continue;
    }
    const std::int64_t usual =
        axis < typical.size() && typical[axis] > 0 ? typical[axis] : kTypicalDataSize;
    definitions.push_back({name, axis, body_.sizes.symbols().size()});
    extents.push_back(body_.sizes.add_symbol({.typical = usual}));
    body_.sizes.note_size(extents.back());
  }
}

void Inference::add_graph(const onnx::GraphDef& graph) {
  for (const onnx::ValueDef& output : graph.outputs)
    results_.insert(body_.results.emplace_back(output.name));
  for (const NodeDef& node : graph.nodes) add(node);
}

void Inference::add(NodeDef node) {
  const std::string title = onnx::node_title(node);
  try {
    infer(std::move(node));
  } catch (const NodeError&) {
    throw;
  } catch (const std::invalid_argument& cause) {
    const std::string text = cause.what();
    throw NodeError(text.starts_with(title) ? text : title + ": " + text);
  }
}

void Inference::infer(NodeDef node) {
  const std::string op = op_of(node);
  if (op == "If") return add_branch(std::move(node), *this);
  if (op == "Loop") return add_loop(std::move(node), *this);
  if (op == "Scan") return write_scan(node, writer_for(node));
  if (is_recurrent(node)) return write_recurrent(node, writer_for(node));
  if (op == "CastLike" && node.inputs.size() == 2 && values_.input(node, 1) != nullptr &&
      values_[node.inputs[1]].type != 0) {
    node.op = {"", "Cast", ""};
    node.attributes["to"].value = values_[node.inputs[1]].type;
    node.inputs.pop_back();
  }
  if (fold(node)) return;
  const std::optional<FollowedSizes> followed = follow_sizes(node, values_, body_.sizes);
  const std::string first = node.outputs.empty() ? "" : node.outputs[0];
  if (followed) {
    values_.set_elements(first, followed->type, followed->shape, followed->elements);
    if (values_[first].is_static()) return;
  }
  if (all_inputs(node, values_,
                 [](const Facts& facts) { return facts.type != 0 && facts.shape; })) {
    add_ranked(std::move(node));
  } else {
    add_to_host({std::move(node), false, "the rank of an input is not fixed"}, std::nullopt, {});
  }
  if (followed) values_.set_elements(first, followed->type, followed->shape, followed->elements);
}

bool Inference::fold(const NodeDef& node) {
  if (!all_inputs(node, values_, std::mem_fn(&Facts::is_constant)) || host::is_random(node))
    return false;
  if (op_of(node) == "Constant" && node.attributes.size() == 1 && node.outputs.size() == 1) {
    if (const auto tensor = attribute_or(node, "value", onnx::TensorDef{}); tensor.data) {
      values_.set_constant(node.outputs[0], tensor);
      return true;
    }
  }
  try {
    const Probe probed = keeps_producer(node, values_) ? probe(node, {}) : Probe{};
    const auto is_list = [](const auto& output) {
      const Facts facts{output.first, Facts{.elements = output.second}.known_elements()};
      return facts.type != onnx::kFloat && is_small(facts, kMostFollowedElements);
    };
    if (probed.uniform && !std::ranges::all_of(probed.outputs, is_list)) {
      const auto producer = std::make_shared<const NodeDef>(node);
      std::size_t next = 0;
      for (const std::string& name : wanted_outputs(node)) {
        const auto& [type, shape] = probed.outputs[next++];
        values_[name] = {
            .type = type, .shape = Facts{.elements = shape}.known_elements(), .producer = producer};
      }
      return true;
    }
    const std::vector<host::Value> results = values_.evaluate(node);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (!results[i].data) return false;
      values_.set_constant(node.outputs[i], host::tensor_of(results[i]));
    }
    return true;
  } catch (const std::invalid_argument&) {
    if (nested_) return false;
    throw;
  }
}

void Inference::require_equal(const NodeDef& node,
                              const std::vector<std::pair<Extent, Extent>>& pairs) {
  for (const auto& pair : pairs) {
    const Extent a = body_.sizes.resolve(pair.first);
    const Extent b = body_.sizes.resolve(pair.second);
    if (a != b && body_.sizes.equate(a, b))
      body_.checks.push_back({a, b, false, onnx::node_title(node)});
  }
}

std::string Inference::expanded(const NodeDef& reader, const std::string& name, const Extents& by,
                                const PartialExtents& result) {
  const auto [entry, added] = expansions_.try_emplace({name, by});
  if (!added) return entry->second;
  NodeWriter out = writer_for(reader);
  out.take = [&](NodeDef node) {
    add_to_host({std::move(node)}, result,
                evaluate_all(values_[name].shape.value(), body_.sizes.typical_point()));
  };
  entry->second = out.add("Expand", {name, out.list(by)}, {}, values_.add(name));
  values_[entry->second].heavy = values_[name].heavy;
  return entry->second;
}

Inference::Probe Inference::probe(const NodeDef& node, const Extents& candidates) {
  if (onnx::find_rule(node.op) == nullptr || host::is_random(node)) return {};
  SizeSolver& sizes = body_.sizes;
  const NodeGroup group({&node}, wanted_outputs(node), values_, sizes);
  Extents open = group.open_sizes();
  for (const Extent& size : candidates) {
    if (sizes.note_size(size)) open.push_back(sizes.resolve(size));
  }
  Probe result;
  // An open size may happen to equal a fixed one at some point, so a second try gets other points.
  for (int attempt = 0; attempt < 2 && !result.uniform; ++attempt) {
    if (!sizes.separate(open, attempt > 0)) return {.why_not = "no sample sizes were found for it"};
    std::vector<graph::Model> instances;
    try {
      instances = group.instances(sizes.points());
    } catch (const onnx::NeedsHost& why) {
      return {.why_not = why.what()};
    }
    graph::ExtentFitter fitter(
        {sizes.points().begin(), sizes.points().begin() + std::ssize(instances)});
    for (const Extent& size : open) fitter.add(size);
    result = {true, has_heavy_node(instances[0]), "what it computes depends on an open size"};
    for (std::size_t i = 0; i < instances[0].graph.outputs.size(); ++i) {
      const auto type_in = [&](const graph::Model& one) {
        return one.graph.type(one.graph.outputs[i]);
      };
      auto& [type, shape] = result.outputs.emplace_back(
          onnx::element_type(type_in(instances[0]).dtype), PartialExtents{});
      for (std::size_t axis = 0; axis < type_in(instances[0]).rank(); ++axis) {
        Dims seen;
        for (const graph::Model& one : instances) seen.push_back(type_in(one).shape.at(axis));
        const std::optional<Extent>& size = shape.emplace_back(fitter.fit(seen));
        result.uniform = result.uniform && size && sizes.note_size(*size);
      }
    }
    result.uniform = result.uniform && unify_instances(instances, fitter);
  }
  return result;
}

void Inference::add_ranked(NodeDef node) {
  require_equal(node, required_equalities(node, values_));
  pad_explicitly(node, writer_for(node), body_.sizes);
  const bool operands_fit = expand_operands(node, values_, body_.sizes, [&](auto&&... arguments) {
    return expanded(node, arguments...);
  });
  RunNode run{std::move(node)};
  NodeDef& def = run.def;
  ShapeAdvice advice;
  Probe probed;
  try {
    advice = advise(def, values_, body_.sizes);
    require_equal(def, advice.equal);
    if (operands_fit && !advice.needs_host) {
      for (const std::optional<Extent>& size : advice.shape.value_or(PartialExtents{})) {
        if (size) advice.sizes.push_back(*size);
      }
      probed = probe(def, advice.sizes);
    }
  } catch (const std::invalid_argument& cause) {
    // With open sizes, the node may be valid at other sizes than those that were tried.
    const bool fixed = all_inputs(def, values_, [&](const Facts& facts) {
      return fixed_shape(body_.sizes.resolve(facts.shape.value())) &&
             (facts.is_constant() || !facts.elements);
    });
    const bool may_be_valid =
        host::is_implemented(def.op) || !all_inputs(def, values_, std::not_fn(is_wholly_open));
    if (!nested_ && (fixed || !may_be_valid)) throw;
    probed.why_not = cause.what();
  }
  if (advice.needs_host && !results_.contains(def.outputs.at(0)) &&
      resize_channels_last(def, writer_for(def), body_.sizes)) {
    return;
  }
  if (!probed.uniform) {
    run.why_not = probed.why_not;
    return add_to_host(std::move(run), advice.shape, advice.typical);
  }
  for (const Extent& size : advice.positive) {
    if (!body_.sizes.is_nonnegative(size - 1))
      body_.checks.push_back({size, 1, true, onnx::node_title(def)});
  }
  const bool heavy = probed.heavy || !all_inputs(def, values_, std::not_fn(&Facts::heavy));
  std::size_t next = 0;
  for (const std::string& name : wanted_outputs(def)) {
    const auto& [type, shape] = probed.outputs[next++];
    define(name, type, shape, {}, run.definitions);
    values_[name].heavy = heavy;
  }
  run.fits_region = true;
  body_.nodes.push_back(std::move(run));
}

void Inference::add_to_host(RunNode node, const std::optional<PartialExtents>& first_shape,
                            const Dims& typical) {
  const NodeDef& def = node.def;
  host::make_operator(def);  // It refuses bad attributes now, and not when the file is opened.
  std::vector<HostType> types = host_types(def, values_, body_.sizes);
  if (first_shape) {
    // What the advice leaves unknown may still be fixed.
    PartialExtents shape = *first_shape;
    const PartialExtents other = types.at(0).shape.value_or(PartialExtents{});
    for (std::size_t axis = 0; axis < shape.size() && other.size() == shape.size(); ++axis) {
      if (!shape[axis] && types[0].is_exact) shape[axis] = other[axis];
    }
    types[0].shape = std::move(shape);
  }
  for (std::size_t i = 0; i < def.outputs.size(); ++i) {
    define(def.outputs[i], types[i].type, types[i].shape, i == 0 ? typical : Dims{},
           node.definitions);
    if (!def.outputs[i].empty()) values_[def.outputs[i]].items = types[i].items;
  }
  body_.nodes.push_back(std::move(node));
}

}  // namespace aoe::regions
