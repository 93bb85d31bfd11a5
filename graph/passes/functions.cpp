// Exporters spell GELU in many ways, so an activation is known by its values and not by its shape.
// Only analytic operators are looked through. The probes cover the curve, both tails, the
// neighbourhood of zero and the special values, and must agree to the precision of float32
// constants.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/reference.h"

namespace aoe::graph::passes {
namespace {

constexpr std::array<std::string_view, 3> kActivations{"gelu", "gelu_tanh", "silu"};
constexpr std::array<std::string_view, 4> kCurves{"erf", "tanh", "sigmoid", "exp"};
constexpr std::array<std::string_view, 5> kArithmetic{"add", "sub", "mul", "div", "neg"};
constexpr float kInfiniteProbe = std::numeric_limits<float>::infinity();
constexpr std::array kProbes{-kInfiniteProbe,
                             -3e38F,
                             -1e9F,
                             -40.F,
                             -7.F,
                             -3.1F,
                             -2.2F,
                             -1.3F,
                             -0.6F,
                             -0.01F,
                             -1e-20F,
                             -0.F,
                             0.F,
                             1e-20F,
                             0.3F,
                             0.9F,
                             1.7F,
                             2.6F,
                             5.F,
                             1e3F,
                             1e9F,
                             3e38F,
                             kInfiniteProbe};

bool agree_at_probes(const std::vector<double>& spelled, const std::vector<double>& known) {
  for (std::size_t i = 0; i < kProbes.size(); ++i) {
    const double a = spelled[i];
    const double b = known[i];
    const double slack = 2e-7 * (std::min(1.F, std::abs(kProbes.at(i))) + std::abs(b));
    const bool close = std::isfinite(b) ? std::abs(a - b) <= slack : a == b;
    if (std::isnan(b) ? !std::isnan(a) : !close || std::signbit(a) != std::signbit(b)) return false;
  }
  return true;
}

/// The activation that `nodes`, given last first, compute from `x`.
std::optional<std::string_view> identify(Rewriter& to, ValueId x, const std::vector<Node>& nodes) {
  Graph probe;
  std::map<ValueId, ValueId> local{{x, probe.input(contiguous({std::ssize(kProbes)}))}};
  for (std::size_t n = nodes.size(); n-- > 0;) {
    std::vector<ValueId> operands;
    for (const ValueId id : nodes[n].inputs) {
      const auto number = to.number(id);
      operands.push_back(number ? probe.constant(*number) : local.at(id));
    }
    local[nodes[n].outputs[0]] = probe.add(nodes[n].op, std::move(operands));
  }
  probe.output(local.at(nodes.front().outputs[0]), {1});
  for (const std::string_view name : kActivations)
    probe.output(probe.add(name, {local.at(x)}), {1});

  Inputs inputs{{std::vector<std::byte>(sizeof kProbes)}};
  std::memcpy(inputs.buffers[0].data(), kProbes.data(), sizeof kProbes);
  const std::vector<Expected> curves = reference(probe, inputs);
  for (std::size_t i = 0; i < kActivations.size(); ++i) {
    if (agree_at_probes(curves[0].values, curves[i + 1].values)) return kActivations.at(i);
  }
  return std::nullopt;
}

/// Walks back from `id`, latest value first, to each point where all of it hangs on one value.
std::optional<ValueId> respell_activation(Rewriter& to, ValueId id) {
  constexpr std::size_t kMostNodes = 12;
  const Dims shape = to.shape(id);
  std::map<ValueId, std::size_t> open{{id, to.uses(id)}};  // With the uses met so far.
  std::vector<Node> nodes;
  bool curved = false;
  while (!open.empty() && nodes.size() < kMostNodes) {
    const auto [value, met] = *open.rbegin();
    const TensorType& type = to.graph.type(value);
    if (type.shape != shape || type.dtype != DType::Float32) break;
    if (open.size() == 1 && curved && nodes.size() > 1) {
      if (const auto name = identify(to, value, nodes)) return to.graph.add(*name, {value});
    }
    if (met != to.uses(value)) break;
    const auto node = to.producer(value);
    const bool curve = node && std::ranges::count(kCurves, node->op) > 0;
    if (!node || (!curve && std::ranges::count(kArithmetic, node->op) == 0)) break;
    if (std::ranges::all_of(node->inputs, [&](ValueId in) { return to.number(in).has_value(); }))
      break;
    curved = curved || curve;
    open.erase(value);
    for (const ValueId operand : node->inputs) {
      if (!to.number(operand)) ++open[operand];
    }
    nodes.push_back(*node);
  }
  return std::nullopt;
}

/// Without an epsilon a root may be exact, and so must be a quotient such as 41 / √(41²).
bool has_epsilon(Rewriter& to, ValueId id) {
  const auto node = to.producer(id, "add");
  const auto tiny = [&](ValueId term) {
    const double number = to.number(term).value_or(0);
    return number > 0 && number < 1;
  };
  return node && std::ranges::any_of(node->inputs, tiny);
}

/// A decomposed norm differs from ours in its power and its division.
std::optional<ValueId> respell_norm(Rewriter& to, ValueId id) {
  const Node node = *to.producer(id);
  Graph& graph = to.graph;
  if (node.op != "pow" && node.op != "div") return std::nullopt;
  const ValueId x = node.inputs[0];
  if (graph.type(id).dtype != DType::Float32 || graph.type(x).dtype != DType::Float32 ||
      to.shape(x) != to.shape(id))
    return std::nullopt;
  if (node.op == "div") {
    const auto root = to.producer(node.inputs[1], "sqrt");
    if (!root || to.shape(node.inputs[1]) == to.shape(id) || to.before_jump(id) ||
        graph.type(node.inputs[1]).dtype != DType::Float32 || !has_epsilon(to, root->inputs[0]))
      return std::nullopt;
    return graph.add("mul", {x, graph.add("rsqrt", root->inputs)});
  }
  const auto exponent = to.number(node.inputs[1]);
  if (exponent == 2) return graph.add("mul", {x, x});
  if (exponent == 3) return graph.add("mul", {graph.add("mul", {x, x}), x});
  return std::nullopt;
}

}  // namespace

Graph recognise_functions(const Graph& graph) {
  return Rewriter::apply(Rewriter::apply(graph, respell_norm), respell_activation);
}

}  // namespace aoe::graph::passes
