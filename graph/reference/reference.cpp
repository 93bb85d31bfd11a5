// Interprets a graph node by node, and compares a kernel's results with the interpreter's.
#include "graph/reference/reference.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "graph/analysis/integers.h"
#include "graph/quantization.h"
#include "graph/reference/array.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

using exact::Array;

constexpr double kTolerance = 2e-5;
/// Longer sums get a tolerance that grows as the fourth root of their length. That stays above the
/// error of a plain float32 loop, and below the effect of one dropped term, up to 10^7 terms.
constexpr double kShortSum = 16384;
/// Noise is an upper bound. Counting only this share of it leaves the tolerance for ordinary data
/// unchanged.
constexpr double kNoiseShare = 0.25;

/// The length of the node's sums.
double sum_length(const Graph& graph, const Node& node) {
  const OpKind kind = kind_of(node);
  if (node.op == Opcode::Cumsum) {
    return static_cast<double>(graph.type(node.inputs[0]).shape[node.ints("axis")[0]]);
  }
  if (kind != OpKind::Reduction && kind != OpKind::Contraction && kind != OpKind::Pooling) return 1;
  const auto results = static_cast<double>(graph.type(node.outputs[0]).elements());
  const TensorType& first = graph.type(node.inputs[0]);
  auto total = static_cast<double>(first.elements());
  if (kind == OpKind::Contraction) {
    const auto shapes = window_shapes(graph, node);
    if (!shapes) return static_cast<double>(first.shape.back());
    total = shapes->terms();
  }
  return total / std::max(results, 1.0);
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, std::span<const void* const> inputs)
      : graph_(graph), inputs_(inputs), arrays_(graph.values.size()), uses_(graph.values.size()) {
    if (inputs.size() != graph.inputs.size()) {
      throw std::logic_error("the reference needs an address for each input");
    }
    for (const ValueId id : graph.outputs) ++uses_[id];
    for (std::size_t n = graph.nodes.size(); n-- > 0;) {
      if (!needed(graph.nodes[n])) continue;
      for (const ValueId id : graph.nodes[n].inputs) ++uses_[id];
    }
    for (const Node& node : graph.nodes) {
      if (needed(node)) run(node);
    }
  }

  Array output(ValueId id) {
    load(id);
    return --uses_[id] == 0 ? std::move(arrays_[id]) : arrays_[id];
  }

 private:
  [[nodiscard]] bool needed(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return uses_[id] > 0; });
  }

  void load(ValueId id) {
    if (arrays_[id].values.empty() && std::ranges::count(graph_.inputs, id) > 0) {
      arrays_[id] = exact::leaf(graph_, inputs_, id);
    }
  }

  void run(const Node& node) {
    exact::Operands operands;
    for (const ValueId id : node.inputs) {
      load(id);
      operands.push_back(&arrays_[id]);
      --uses_[id];
    }
    if (node.op == Opcode::Opaque) {
      throw std::invalid_argument(fmt::format("there is no reference for {}", node.name()));
    }
    if (node.op == Opcode::Constant) {
      arrays_[node.outputs[0]] = exact::leaf(graph_, inputs_, node.outputs[0]);
    } else if (node.op == Opcode::Quantize) {
      arrays_[node.outputs[0]] = exact::quantize(graph_, node, operands);
    } else if (const auto& formula = operator_of(node.op).formula) {
      run_pointwise(node, *formula, operands);
    } else {
      std::vector<Array> results = exact::compute(graph_, node, operands);
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        if (is_float_arithmetic(node, i))
          exact::convert(results[i], graph_.type(node.outputs[i]).dtype);
        arrays_[node.outputs[i]] = std::move(results[i]);
      }
    }
    estimate_noise(node, operands);
    for (const ValueId id : node.inputs) {
      if (uses_[id] == 0) arrays_[id] = {};
    }
  }

  /// Whether a result of `exact::compute` still needs rounding to its dtype. Results that only move
  /// elements or work on integers must stay exact.
  [[nodiscard]] bool is_float_arithmetic(const Node& node, std::size_t result) const {
    const OpKind kind = kind_of(node);
    if (kind == OpKind::Reduction) return !integer_operands(graph_, node)[0];
    return is_heavy(node) && kind != OpKind::Indexing &&
           is_float(graph_.type(node.outputs[result]).dtype);
  }

  void run_pointwise(const Node& node, const Formula& formula, const exact::Operands& operands) {
    const TensorType& type = graph_.type(node.outputs[0]);
    Array& result = arrays_[node.outputs[0]];
    // Comparisons of floats are common and large, and do not need the slow integer path.
    const auto floating = [&](ValueId id) { return is_float(graph_.type(id).dtype); };
    const bool mask = type.dtype == DType::Bool && std::ranges::all_of(node.inputs, floating);
    if (!is_float(type.dtype) && !mask) {
      result = exact::integer_pointwise(formula, operands, integer_operands(graph_, node), type);
      return;
    }
    // Overwrite an operand that nothing else needs: fresh memory costs more than the arithmetic.
    const auto spare = std::ranges::find_if(
        node.inputs, [&](ValueId id) { return uses_[id] == 0 && arrays_[id].shape == type.shape; });
    if (spare != node.inputs.end()) {
      exact::pointwise(formula, operands, arrays_[*spare]);
      result = std::move(arrays_[*spare]);
    } else {
      result = exact::zeros(type.shape);
      exact::pointwise(formula, operands, result);
    }
    exact::convert(result, type.dtype);
  }

  /// Assumes that the terms of a heavy operator's sums are independent, and of typical size.
  void estimate_noise(const Node& node, const exact::Operands& operands) {
    Array& result = arrays_[node.outputs[0]];
    if (std::ssize(result.values) > exact::kMaxTracked || is_integer_product(node)) return;
    if (kind_of(node) == OpKind::Contraction) {
      const double scale = node.op == Opcode::DequantizeMatmul ? root_mean_square(*operands[2]) : 1;
      result.noise.assign(result.values.size(), std::sqrt(sum_length(graph_, node)) * scale *
                                                    root_mean_square(*operands[0]) *
                                                    root_mean_square(*operands[1]));
    } else if (node.op == Opcode::AvgPool) {
      result.noise.assign(result.values.size(),
                          root_mean_square(*operands[0]) / std::sqrt(sum_length(graph_, node)));
    }
  }

  const Graph& graph_;
  std::span<const void* const> inputs_;
  std::vector<Array> arrays_;
  std::vector<int> uses_;
};

double min_norm(const Array& array) {
  double squares = 0;
  for (const double noise : array.noise) squares += std::isfinite(noise) ? noise * noise : 0;
  return kNoiseShare * std::sqrt(squares);
}

/// A result that lies nearly halfway between two 16-bit floats may round to either.
double rounding_tolerance(DType dtype) {
  if (dtype == DType::BFloat16) return 1e-2;
  return dtype == DType::Float16 ? 1.25e-3 : 0;
}

/// A product may round each block of its activations to 255 steps. It then errs by about 0.005, and
/// by up to 0.013 beside an outlier. The errors of successive products add up.
double activation_tolerance(const Graph& graph) {
  const auto products = std::ranges::count_if(
      graph.nodes, [](const Node& node) { return node.attributes.contains("activation_bits"); });
  return products == 0 ? 0 : std::max(0.02, 0.005 * std::sqrt(static_cast<double>(products)));
}

bool is_step_function(const Formula& formula) {
  const Primitive kind = formula.primitive;
  return kind == Primitive::Floor || kind == Primitive::Round || kind == Primitive::Fmod ||
         std::ranges::any_of(formula.operands, is_step_function);
}

/// For each value, whether it depends on a computed float that went through a step function, such
/// as a rounding to an integer or a conversion to bool.
std::vector<bool> depends_on_step_function(const Graph& graph) {
  std::vector<bool> inexact(graph.values.size());
  std::vector<bool> after(graph.values.size());
  for (const Node& node : graph.nodes) {
    const Operator& row = operator_of(node.op);
    if (row.kind == OpKind::Opaque || row.kind == OpKind::Source || row.kind == OpKind::Random)
      continue;
    const auto any = [&](const std::vector<bool>& marks) {
      return std::ranges::any_of(node.inputs, [&](ValueId id) { return marks[id]; });
    };
    for (const ValueId id : node.outputs) {
      inexact[id] = is_float(graph.type(id).dtype);
      const bool steps = !inexact[id] || (row.formula && is_step_function(*row.formula));
      after[id] = any(after) || (steps && any(inexact));
    }
  }
  return after;
}

/// A rounding error flips the result of a step function for about one element in a million, and
/// that of a quantiser, which has 256 steps, about ten times as often.
std::int64_t max_mismatches(const Graph& graph, std::int64_t elements) {
  if (std::ranges::count(graph.nodes, Opcode::Quantize, &Node::op) > 0)
    return elements < 64 ? 0 : 2 + elements / 25000;
  return elements < 1024 ? 0 : 2 + elements / 50000;
}

}  // namespace

std::vector<Expected> reference(const Graph& graph, std::span<const void* const> inputs) {
  double longest = kShortSum;
  double rounding = activation_tolerance(graph);
  for (const Node& node : graph.nodes) {
    longest = std::max(longest, sum_length(graph, node));
    for (const ValueId id : node.outputs) {
      // The rounding of a value that no node reads cannot affect another output.
      const auto reads = [&](const Node& other) {
        return std::ranges::count(other.inputs, id) > 0;
      };
      const double own = rounding_tolerance(graph.type(id).dtype);
      if (own > rounding && std::ranges::any_of(graph.nodes, reads)) rounding = own;
    }
  }
  const double tolerance = std::max(kTolerance * std::pow(longest / kShortSum, 0.25), rounding);
  const std::vector<bool> stepped = depends_on_step_function(graph);

  Interpreter interpreter(graph, inputs);
  std::vector<Expected> results;
  for (const ValueId id : graph.outputs) {
    Array array = interpreter.output(id);
    const double least = min_norm(array);
    const TensorType& type = graph.type(id);
    results.push_back({std::move(array.values), std::max(tolerance, rounding_tolerance(type.dtype)),
                       least, std::move(array.integers),
                       stepped[id] ? max_mismatches(graph, type.elements()) : 0});
  }
  return results;
}

std::vector<Expected> reference(const Subgraph& subgraph, const Inputs& inputs) {
  return reference(subgraph, exact::addresses(subgraph, inputs));
}

std::vector<std::vector<std::byte>> evaluate(const Graph& graph,
                                             std::span<const void* const> inputs) {
  Interpreter interpreter(graph, inputs);
  std::vector<std::vector<std::byte>> outputs;
  for (const ValueId id : graph.outputs) {
    const TensorType& type = graph.type(id);
    outputs.emplace_back(type.span_bytes());
    exact::write(interpreter.output(id), type, outputs.back().data());
  }
  return outputs;
}

double relative_error(const TensorType& type, const void* actual, const Expected& expected) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  if (std::ssize(expected.values) != type.elements()) {
    throw std::logic_error("an output is compared with the reference of another");
  }
  Array array = exact::read(type, actual);
  if (!is_float(type.dtype)) {
    std::int64_t differing = 0;
    for (std::size_t i = 0; i < array.values.size(); ++i) {
      const bool exact = !array.integers.empty() && !expected.integers.empty();
      if (exact ? array.integers[i] != expected.integers[i]
                : array.values[i] != expected.values[i]) {
        ++differing;
      }
    }
    return differing <= expected.allowed_mismatches ? 0 : kWrong;
  }
  double squares = 0;
  for (std::size_t i = 0; i < array.values.size(); ++i) {
    const double wanted = expected.values[i];
    const double got = array.values[i];
    double& error = array.values[i];
    if (std::abs(wanted) <= std::numeric_limits<float>::max()) {
      error = (got - wanted) * (got - wanted);
      squares += wanted * wanted;
    } else {
      const bool same = std::isnan(wanted) ? std::isnan(got) : got == std::copysign(kWrong, wanted);
      error = same ? 0 : kWrong;
    }
    if (!std::isfinite(error)) return kWrong;
  }
  const auto counted = array.values.end() - expected.allowed_mismatches;
  std::ranges::nth_element(array.values, counted);
  const double errors = std::accumulate(array.values.begin(), counted, 0.0);
  if (!std::isfinite(errors)) return kWrong;
  return errors == 0 ? 0 : std::sqrt(errors) / std::max(std::sqrt(squares), expected.min_norm);
}

}  // namespace aoe::graph
