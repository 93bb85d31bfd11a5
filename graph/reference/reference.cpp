// Runs a graph node by node, and judges a kernel's results.
#include "graph/reference.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "graph/evaluate.h"
#include "graph/integers.h"
#include "graph/operators.h"
#include "graph/reference/array.h"
#include "graph/shapes.h"

namespace aoe::graph {
namespace {

using exact::Array;

constexpr double kTolerance = 2e-5;
/// Longer sums get a tolerance that grows as the fourth root of their length. That stays above the
/// error of a plain float32 loop, and below the effect of one dropped term, up to 10^7 terms.
constexpr double kShortSum = 16384;
/// Noise is a bound from above; this share of it leaves the tolerance of ordinary data unchanged.
constexpr double kNoiseShare = 0.25;

/// The length of the node's sums.
double terms(const Graph& graph, const Node& node) {
  const OpKind kind = kind_of(node);
  if (node.op == "cumsum") {
    return static_cast<double>(graph.type(node.inputs[0]).shape[node.ints("axis")[0]]);
  }
  if (kind != OpKind::Reduction && kind != OpKind::Contraction && kind != OpKind::Window) return 1;
  const auto results = static_cast<double>(graph.type(node.outputs[0]).elements());
  const TensorType& first = graph.type(node.inputs[0]);
  if (node.op == "matmul") return static_cast<double>(first.shape.back());
  auto total = static_cast<double>(first.elements());
  if (const auto shapes = window_shapes(graph, node); shapes && kind == OpKind::Contraction) {
    total = static_cast<double>(contiguous(shapes->result).elements()) *
            static_cast<double>(shapes->filter[1] * shapes->filter[2] * shapes->filter[3]);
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
    const Operator* row = find_operator(node.op);
    if (row == nullptr) {
      throw std::invalid_argument(fmt::format("there is no reference for {}", node.op));
    }
    if (std::optional<Array> result = typed(node, *row, operands)) {
      arrays_[node.outputs[0]] = std::move(*result);
    } else {
      run_on_floats(node, *row, operands);
    }
    estimate_noise(node, operands);
    for (const ValueId id : node.inputs) {
      if (uses_[id] == 0) arrays_[id] = {};
    }
  }

  /// The result of a node that moves elements or works on integers, which must stay exact.
  [[nodiscard]] std::optional<Array> typed(const Node& node, const Operator& row,
                                           const exact::Operands& in) const {
    const TensorType& type = graph_.type(node.outputs[0]);
    if (node.op == "constant") return exact::leaf(graph_, inputs_, node.outputs[0]);
    if (node.op == "iota") return exact::iota(node.ints("axis")[0], type.shape);
    if (node.op == "uniform") return exact::uniform(in[0]->integer(0), type.shape);
    if (row.kind == OpKind::Alias) return exact::rearrange(node, in, type.shape);
    if (node.op == "take") return exact::take(node.ints("axis")[0], *in[0], *in[1], type.shape);
    if (node.op == "argmax") return exact::argmax(node, *in[0], type.shape);
    const std::vector<bool> integers = integer_operands(graph_, node);
    if (node.op == "cumsum") {
      return exact::cumsum(node.ints("axis")[0], *in[0], type.dtype, integers[0]);
    }
    if (row.kind == OpKind::Reduction && integers[0]) {
      return exact::integer_reduce(node, *in[0], type);
    }
    // Comparing floats is common and large, and needs none of this.
    const auto floating = [&](ValueId id) { return is_float(graph_.type(id).dtype); };
    const bool mask = type.dtype == DType::Bool && std::ranges::all_of(node.inputs, floating);
    if (!row.formula || is_float(type.dtype) || mask) return std::nullopt;
    return exact::integer_pointwise(*row.formula, in, integers, type);
  }

  void run_on_floats(const Node& node, const Operator& row, const exact::Operands& operands) {
    if (row.formula) {
      run_pointwise(node, *row.formula, operands);
    } else if (row.kind == OpKind::Window || row.kind == OpKind::Attention) {
      std::vector<Array> results = several(node, operands);
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        arrays_[node.outputs[i]] = std::move(results[i]);
      }
    } else {
      arrays_[node.outputs[0]] = single(node, operands);
    }
    for (const ValueId id : node.outputs) {
      const bool indices = row.kind == OpKind::Window && id != node.outputs[0];
      if (!indices) exact::convert(arrays_[id], graph_.type(id).dtype);
    }
  }

  /// Overwrites an operand that nothing else needs, as fresh memory costs more than the arithmetic.
  void run_pointwise(const Node& node, const Formula& formula, const exact::Operands& operands) {
    const Dims& shape = graph_.type(node.outputs[0]).shape;
    Array& result = arrays_[node.outputs[0]];
    for (const ValueId id : node.inputs) {
      if (uses_[id] > 0 || arrays_[id].shape != shape) continue;
      exact::pointwise(formula, operands, arrays_[id]);
      result = std::move(arrays_[id]);
      return;
    }
    result = exact::zeros(shape);
    exact::pointwise(formula, operands, result);
  }

  [[nodiscard]] std::vector<Array> several(const Node& node, const exact::Operands& in) const {
    if (kind_of(node) == OpKind::Window) return exact::pool(graph_, node, in);
    return node.op == "attention" ? exact::attention(node, in) : exact::attention_grad(node, in);
  }

  [[nodiscard]] Array single(const Node& node, const exact::Operands& in) const {
    const Dims& shape = graph_.type(node.outputs[0]).shape;
    if (node.op == "matmul") return exact::matmul(*in[0], *in[1], shape);
    if (kind_of(node) == OpKind::Reduction) return exact::reduce(node, *in[0], shape);
    if (kind_of(node) == OpKind::Gather) return exact::embed(node, in, shape);
    return exact::convolve(graph_, node, in);
  }

  /// Takes the terms of a heavy operator's sums for independent, and of typical size.
  void estimate_noise(const Node& node, const exact::Operands& operands) {
    Array& result = arrays_[node.outputs[0]];
    if (std::ssize(result.values) > exact::kMostTracked) return;
    if (kind_of(node) == OpKind::Contraction) {
      result.noise.assign(result.values.size(), std::sqrt(terms(graph_, node)) *
                                                    root_mean_square(*operands[0]) *
                                                    root_mean_square(*operands[1]));
    } else if (node.op == "avg_pool") {
      result.noise.assign(result.values.size(),
                          root_mean_square(*operands[0]) / std::sqrt(terms(graph_, node)));
    }
  }

  const Graph& graph_;
  std::span<const void* const> inputs_;
  std::vector<Array> arrays_;
  std::vector<int> uses_;
};

double least_norm(const Array& array) {
  double squares = 0;
  for (const double noise : array.noise) squares += std::isfinite(noise) ? noise * noise : 0;
  return kNoiseShare * std::sqrt(squares);
}

/// A result that lies near the middle of two 16-bit floats may round to either.
double rounding_tolerance(DType dtype) {
  if (dtype == DType::BFloat16) return 1e-2;
  return dtype == DType::Float16 ? 1.25e-3 : 0;
}

bool has_steps(const Formula& formula) {
  const Primitive kind = formula.primitive;
  return kind == Primitive::Floor || kind == Primitive::Round || kind == Primitive::Fmod ||
         std::ranges::any_of(formula.operands, has_steps);
}

/// By `ValueId`: whether it follows from a computed float that was made whole, or a bool.
std::vector<bool> after_steps(const Graph& graph) {
  std::vector<bool> inexact(graph.values.size());
  std::vector<bool> after(graph.values.size());
  for (const Node& node : graph.nodes) {
    const Operator* row = find_operator(node.op);
    if (row == nullptr || row->kind == OpKind::Source || row->kind == OpKind::Random) continue;
    const auto any = [&](const std::vector<bool>& marks) {
      return std::ranges::any_of(node.inputs, [&](ValueId id) { return marks[id]; });
    };
    for (const ValueId id : node.outputs) {
      inexact[id] = is_float(graph.type(id).dtype);
      const bool steps = !inexact[id] || (row->formula && has_steps(*row->formula));
      after[id] = any(after) || (steps && any(inexact));
    }
  }
  return after;
}

/// A rounding error tips about one step in a million.
std::int64_t most_strays(std::int64_t elements) {
  return elements < 1024 ? 0 : 2 + elements / 50000;
}

}  // namespace

std::vector<Expected> reference(const Graph& graph, std::span<const void* const> inputs) {
  double longest = kShortSum;
  double rounding = 0;
  for (const Node& node : graph.nodes) {
    longest = std::max(longest, terms(graph, node));
    for (const ValueId id : node.outputs) {
      // What no node reads spoils no other output.
      const auto reads = [&](const Node& other) {
        return std::ranges::count(other.inputs, id) > 0;
      };
      const double own = rounding_tolerance(graph.type(id).dtype);
      if (own > rounding && std::ranges::any_of(graph.nodes, reads)) rounding = own;
    }
  }
  const double tolerance = std::max(kTolerance * std::pow(longest / kShortSum, 0.25), rounding);
  const std::vector<bool> stepped = after_steps(graph);

  Interpreter interpreter(graph, inputs);
  std::vector<Expected> results;
  for (const ValueId id : graph.outputs) {
    Array array = interpreter.output(id);
    const double least = least_norm(array);
    const TensorType& type = graph.type(id);
    results.push_back({std::move(array.values), std::max(tolerance, rounding_tolerance(type.dtype)),
                       least, std::move(array.integers),
                       stepped[id] ? most_strays(type.elements()) : 0});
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
    outputs.emplace_back(type.span() * element_bytes(type.dtype));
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
    return differing <= expected.strays ? 0 : kWrong;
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
  const auto counted = array.values.end() - expected.strays;
  std::ranges::nth_element(array.values, counted);
  const double errors = std::accumulate(array.values.begin(), counted, 0.0);
  if (!std::isfinite(errors)) return kWrong;
  return errors == 0 ? 0 : std::sqrt(errors) / std::max(std::sqrt(squares), expected.least_norm);
}

}  // namespace aoe::graph
