// Recognises decomposed activations and norms.
//
// Exporters decompose GELU in many ways, so an activation is identified by its values at a set of
// probe points, and not by its structure. Only analytic operators are considered. The probes cover
// the curved part, both tails, the neighbourhood of zero and the special values, and must agree to
// the precision of float32 constants.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/reference/reference.h"

namespace aoe::graph::passes {
namespace {

constexpr std::array kActivations{Opcode::Gelu, Opcode::GeluTanh, Opcode::Silu};
constexpr std::array kTranscendentals{Opcode::Erf, Opcode::Tanh, Opcode::Sigmoid, Opcode::Exp};
constexpr std::array kArithmetic{Opcode::Add, Opcode::Sub, Opcode::Mul, Opcode::Div, Opcode::Neg};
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

bool agree_at_probes(const std::vector<double>& candidate, const std::vector<double>& known) {
  for (std::size_t i = 0; i < kProbes.size(); ++i) {
    const double a = candidate[i];
    const double b = known[i];
    const double slack = 2e-7 * (std::min(1.F, std::abs(kProbes.at(i))) + std::abs(b));
    const bool close = std::isfinite(b) ? std::abs(a - b) <= slack : a == b;
    if (std::isnan(b) ? !std::isnan(a) : !close || std::signbit(a) != std::signbit(b)) return false;
  }
  return true;
}

/// The activation that `nodes`, given last first, compute from `x`.
std::optional<Opcode> identify_activation(Rewriter& rewriter, ValueId x,
                                          const std::vector<Node>& nodes) {
  Graph probe;
  std::map<ValueId, ValueId> local{{x, probe.input(contiguous({std::ssize(kProbes)}))}};
  for (std::size_t n = nodes.size(); n-- > 0;) {
    std::vector<ValueId> operands;
    for (const ValueId id : nodes[n].inputs) {
      const auto number = rewriter.literal(id);
      operands.push_back(number ? probe.constant(*number) : local.at(id));
    }
    local[nodes[n].outputs[0]] = probe.add(nodes[n].op, std::move(operands));
  }
  probe.output(local.at(nodes.front().outputs[0]), {1});
  for (const Opcode op : kActivations) probe.output(probe.add(op, {local.at(x)}), {1});

  Inputs inputs{{std::vector<std::byte>(sizeof kProbes)}};
  std::memcpy(inputs.buffers[0].data(), kProbes.data(), sizeof kProbes);
  const std::vector<Expected> results = reference(probe, inputs);
  for (std::size_t i = 0; i < kActivations.size(); ++i) {
    if (agree_at_probes(results[0].values, results[i + 1].values)) return kActivations.at(i);
  }
  return std::nullopt;
}

/// Walks back from `id`, latest value first, and tries to identify an activation whenever all the
/// nodes so far depend on a single value.
std::optional<ValueId> rewrite_activation(Rewriter& rewriter, ValueId id) {
  constexpr std::size_t kMaxNodes = 12;
  const Dims shape = rewriter.shape(id);
  std::map<ValueId, std::size_t> open{
      {id, rewriter.uses(id)}};  // Each value, with its uses seen so far.
  std::vector<Node> nodes;
  bool has_transcendental = false;
  while (!open.empty() && nodes.size() < kMaxNodes) {
    const auto [value, uses_seen] = *open.rbegin();
    const TensorType& type = rewriter.graph.type(value);
    if (type.shape != shape || type.dtype != DType::Float32) break;
    if (open.size() == 1 && has_transcendental && nodes.size() > 1) {
      if (const auto op = identify_activation(rewriter, value, nodes))
        return rewriter.graph.add(*op, {value});
    }
    if (uses_seen != rewriter.uses(value)) break;
    const auto node = rewriter.producer(value);
    const bool transcendental = node && std::ranges::count(kTranscendentals, node->op) > 0;
    if (!node || (!transcendental && std::ranges::count(kArithmetic, node->op) == 0)) break;
    if (std::ranges::all_of(node->inputs,
                            [&](ValueId in) { return rewriter.literal(in).has_value(); }))
      break;
    has_transcendental = has_transcendental || transcendental;
    open.erase(value);
    for (const ValueId operand : node->inputs) {
      if (!rewriter.literal(operand)) ++open[operand];
    }
    nodes.push_back(*node);
  }
  return std::nullopt;
}

/// Whether `id` adds an epsilon. Without one, the square root may be exact, and a quotient such as
/// 41 / √(41²) must then stay exact too.
bool has_epsilon(Rewriter& rewriter, ValueId id) {
  const auto node = rewriter.producer(id, Opcode::Add);
  const auto tiny = [&](ValueId term) {
    const double number = rewriter.literal(term).value_or(0);
    return number > 0 && number < 1;
  };
  return node && std::ranges::any_of(node->inputs, tiny);
}

/// Rewrites the power and the division of a decomposed norm into the form of `composites.h`.
std::optional<ValueId> rewrite_norm(Rewriter& rewriter, ValueId id) {
  const Node node = *rewriter.producer(id);
  Graph& graph = rewriter.graph;
  if (node.op != Opcode::Pow && node.op != Opcode::Div) return std::nullopt;
  const ValueId x = node.inputs[0];
  if (graph.type(id).dtype != DType::Float32 || graph.type(x).dtype != DType::Float32 ||
      rewriter.shape(x) != rewriter.shape(id))
    return std::nullopt;
  if (node.op == Opcode::Div) {
    const auto root = rewriter.producer(node.inputs[1], Opcode::Sqrt);
    if (!root || rewriter.shape(node.inputs[1]) == rewriter.shape(id) ||
        rewriter.feeds_discontinuity(id) || graph.type(node.inputs[1]).dtype != DType::Float32 ||
        !has_epsilon(rewriter, root->inputs[0]))
      return std::nullopt;
    return graph.add(Opcode::Mul, {x, graph.add(Opcode::Rsqrt, root->inputs)});
  }
  const auto exponent = rewriter.literal(node.inputs[1]);
  if (exponent == 2) return graph.add(Opcode::Mul, {x, x});
  if (exponent == 3) return graph.add(Opcode::Mul, {graph.add(Opcode::Mul, {x, x}), x});
  return std::nullopt;
}

}  // namespace

Graph recognise_functions(const Graph& graph) {
  return Rewriter::apply(Rewriter::apply(graph, rewrite_norm), rewrite_activation);
}

}  // namespace aoe::graph::passes
