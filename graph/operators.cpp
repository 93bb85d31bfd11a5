#include "graph/operators.h"

#include <numbers>
#include <unordered_map>

namespace aoe::graph {
namespace {

using F = Formula;

F operator+(const F& a, const F& b) { return {Primitive::Add, {a, b}}; }
F operator-(const F& a, const F& b) { return {Primitive::Sub, {a, b}}; }
F operator*(const F& a, const F& b) { return {Primitive::Mul, {a, b}}; }
F operator/(const F& a, const F& b) { return {Primitive::Div, {a, b}}; }
F operator<(const F& a, const F& b) { return {Primitive::Less, {a, b}}; }
F operator<=(const F& a, const F& b) { return {Primitive::LessEqual, {a, b}}; }
// Not 0 - a, which loses the sign of zero.
F operator-(const F& a) { return a * -1; }
F equal(const F& a, const F& b) { return {Primitive::Equal, {a, b}}; }
F max(const F& a, const F& b) { return {Primitive::Max, {a, b}}; }
F min(const F& a, const F& b) { return {Primitive::Min, {a, b}}; }
F abs(const F& a) { return {Primitive::Abs, {a}}; }
F sqrt(const F& a) { return {Primitive::Sqrt, {a}}; }
F exp(const F& a) { return {Primitive::Exp, {a}}; }
F log(const F& a) { return {Primitive::Log, {a}}; }
F erf(const F& a) { return {Primitive::Erf, {a}}; }
F tanh(const F& a) { return {Primitive::Tanh, {a}}; }
F sin(const F& a) { return {Primitive::Sin, {a}}; }
F cos(const F& a) { return {Primitive::Cos, {a}}; }
F floor(const F& a) { return {Primitive::Floor, {a}}; }
F round(const F& a) { return {Primitive::Round, {a}}; }
F pow(const F& a, const F& b) { return {Primitive::Pow, {a, b}}; }
F fmod(const F& a, const F& b) { return {Primitive::Fmod, {a, b}}; }
F select(const F& test, const F& a, const F& b) { return {Primitive::Select, {test, a, b}}; }

constexpr double kRsqrt2 = 1 / std::numbers::sqrt2;
constexpr double kRsqrt2Pi = std::numbers::inv_sqrtpi * kRsqrt2;
constexpr double kGeluCubic = 0.044715;

F sigmoid(const F& x) { return 1 / (1 + exp(-x)); }
F hardsigmoid(const F& x) { return min(max(x + 3, 0), 6) * (1.0 / 6); }
F normal_cdf(const F& x) { return 0.5 + 0.5 * erf(x * kRsqrt2); }
F normal_pdf(const F& x) { return kRsqrt2Pi * exp(x * x * -0.5); }
F gelu_tanh_inner(const F& x) { return tanh(2 * kRsqrt2Pi * x * (1 + kGeluCubic * (x * x))); }
F gelu_tanh_slope(const F& x) {
  const F t = gelu_tanh_inner(x);
  return 0.5 + 0.5 * t + kRsqrt2Pi * x * (1 - t * t) * (1 + 3 * kGeluCubic * (x * x));
}

/// The quotient makes up for the rounding of 1 + x.
F log1p(const F& x) {
  const F u = 1 + x;
  return select(equal(u, 1), x, log(u) * select(x < 1, x / (u - 1), 1));
}

/// Near 0, where the difference would cancel, it is Taylor's series.
F expm1(const F& x) {
  F series = 1 + x * (1.0 / 7);
  for (int k = 6; k > 1; --k) series = 1 + x * (1.0 / k) * series;
  return select(abs(x) < 0.3, x * series, exp(x) - 1);
}

/// It has the sign of the divisor.
F remainder(const F& x, const F& y) {
  const F r = fmod(x, y);
  return select(select(y < 0, 0 < r, r < 0), r + y, r);
}

Operator pointwise(std::string_view name, std::size_t arity, const F& formula) {
  return {name, OpKind::Pointwise, arity, formula};
}

std::vector<Operator> make_table() {
  const F a{Primitive::Operand, {}, 0};
  const F b{Primitive::Operand, {}, 1};
  const F c{Primitive::Operand, {}, 2};
  const F d{Primitive::Operand, {}, 3};
  return {
      pointwise("copy", 1, a),
      pointwise("add", 2, a + b),
      pointwise("sub", 2, a - b),
      pointwise("mul", 2, (a * b)),
      pointwise("div", 2, a / b),
      pointwise("neg", 1, -a),
      pointwise("abs", 1, abs(a)),
      pointwise("sqrt", 1, sqrt(a)),
      pointwise("rsqrt", 1, 1 / sqrt(a)),
      pointwise("reciprocal", 1, 1 / a),
      pointwise("exp", 1, exp(a)),
      pointwise("log", 1, log(a)),
      pointwise("erf", 1, erf(a)),
      pointwise("log1p", 1, log1p(a)),
      pointwise("expm1", 1, expm1(a)),
      pointwise("sin", 1, sin(a)),
      pointwise("cos", 1, cos(a)),
      pointwise("pow", 2, pow(a, b)),
      pointwise("fmod", 2, fmod(a, b)),
      pointwise("remainder", 2, remainder(a, b)),
      pointwise("floor", 1, floor(a)),
      pointwise("ceil", 1, -floor(-a)),
      pointwise("trunc", 1, select(a < 0, -floor(-a), floor(a))),
      pointwise("round", 1, round(a)),
      pointwise("sign", 1, (0 < a) - (a < 0)),
      pointwise("isnan", 1, 1 - equal(a, a)),
      pointwise("maximum", 2, max(a, b)),
      pointwise("minimum", 2, min(a, b)),
      pointwise("clamp_min", 2, max(a, b)),
      pointwise("clamp_max", 2, min(a, b)),
      pointwise("where", 3, select(a, b, c)),
      pointwise("masked_fill", 3, select(b, c, a)),
      pointwise("eq", 2, equal(a, b)),
      pointwise("ne", 2, 1 - equal(a, b)),
      pointwise("lt", 2, a < b),
      pointwise("le", 2, a <= b),
      pointwise("gt", 2, b < a),
      pointwise("ge", 2, b <= a),
      pointwise("lerp", 3, select(abs(c) < 0.5, a + c * (b - a), b - (b - a) * (1 - c))),

      pointwise("tanh", 1, tanh(a)),
      pointwise("sigmoid", 1, sigmoid(a)),
      pointwise("relu", 1, max(a, 0)),
      pointwise("leaky_relu", 2, select(0 < a, a, (a * b))),
      pointwise("threshold", 3, select(a <= b, c, a)),
      pointwise("hardtanh", 3, min(max(a, b), c)),
      pointwise("hardsigmoid", 1, hardsigmoid(a)),
      pointwise("hardswish", 1, (a * hardsigmoid(a))),
      pointwise("silu", 1, a / (1 + exp(-a))),
      pointwise("elu", 2, select(0 < a, a, (b * expm1(a)))),
      pointwise("softplus", 1, max(a, 0) + log1p(exp(-abs(a)))),
      pointwise("gelu", 1, (a * normal_cdf(a))),
      pointwise("gelu_tanh", 1, (a * (0.5 + 0.5 * gelu_tanh_inner(a)))),

      // The gradient comes first; then the result for tanh and sigmoid, the input for the others.
      pointwise("tanh_backward", 2, (a * (1 - b * b))),
      pointwise("sigmoid_backward", 2, (a * (1 - b) * b)),
      pointwise("leaky_relu_backward", 3, select(0 < b, a, (a * c))),
      pointwise("threshold_backward", 3, select(b <= c, 0, a)),
      pointwise("hardtanh_backward", 4, select(c < b, select(b < d, a, 0), 0)),
      pointwise("hardsigmoid_backward", 2, select(abs(b) < 3, (a * (1.0 / 6)), 0)),
      pointwise("hardswish_backward", 2,
                select(b <= -3, 0, select(3 <= b, a, (a * (b * (1.0 / 3) + 0.5))))),
      pointwise("silu_backward", 2, (a * sigmoid(b) * (1 + b * (1 - sigmoid(b))))),
      pointwise("gelu_backward", 2, (a * (normal_cdf(b) + b * normal_pdf(b)))),
      pointwise("gelu_tanh_backward", 2, (a * gelu_tanh_slope(b))),

      {"constant", OpKind::Source, 0},
      {"iota", OpKind::Source, 0},
      {"uniform", OpKind::Random, 1},
      {"sum", OpKind::Reduction, 1},
      {"amax", OpKind::Reduction, 1},
      {"matmul", OpKind::Contraction, 2},
      {"conv", OpKind::Contraction, 2},
      {"conv_input_grad", OpKind::Contraction, 2},
      {"conv_weight_grad", OpKind::Contraction, 2},
      {"max_pool", OpKind::Window, 1},
      {"max_pool_grad", OpKind::Window, 2},
      {"avg_pool", OpKind::Window, 1},
      {"avg_pool_grad", OpKind::Window, 1},
      {"embedding", OpKind::Gather, 2},
      {"embedding_grad", OpKind::Gather, 2},
      {"attention", OpKind::Attention, 4},
      {"attention_grad", OpKind::Attention, 7},
      {"take", OpKind::Indexing, 2},
      {"argmax", OpKind::Indexing, 1},
      {"cumsum", OpKind::Indexing, 1},
      {"view", OpKind::Alias, 1},
      {"concat", OpKind::Alias, 2},
  };
}

}  // namespace

std::span<const Operator> operators() {
  static const std::vector<Operator> table = make_table();
  return table;
}

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> rows;
    for (const Operator& row : operators()) rows[row.name] = &row;
    return rows;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

OpKind kind_of(const Node& node) {
  const Operator* row = find_operator(node.op);
  return row != nullptr ? row->kind : OpKind::Opaque;
}

bool is_heavy(OpKind kind) {
  return kind == OpKind::Contraction || kind == OpKind::Window || kind == OpKind::Gather ||
         kind == OpKind::Attention || kind == OpKind::Indexing;
}

const Node* heavy_node(const Subgraph& subgraph) {
  for (const Node& node : subgraph.nodes) {
    if (is_heavy(kind_of(node))) return &node;
  }
  return nullptr;
}

}  // namespace aoe::graph
