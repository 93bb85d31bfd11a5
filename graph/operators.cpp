#include "graph/operators.h"

#include <algorithm>
#include <numbers>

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

/// The factor x / (u − 1) corrects for the rounding of u = 1 + x.
F log1p(const F& x) {
  const F u = 1 + x;
  return select(equal(u, 1), x, log(u) * select(x < 1, x / (u - 1), 1));
}

/// Uses the Taylor series near 0, where exp(x) − 1 would cancel.
F expm1(const F& x) {
  F series = 1 + x * (1.0 / 7);
  for (int k = 6; k > 1; --k) series = 1 + x * (1.0 / k) * series;
  return select(abs(x) < 0.3, x * series, exp(x) - 1);
}

/// Clamps to the 256 values from `least` on.
F saturate(const F& x, const F& least) { return min(select(least < x, x, least), least + 255); }

/// The result has the sign of the divisor.
F remainder(const F& x, const F& y) {
  const F r = fmod(x, y);
  return select(select(y < 0, 0 < r, r < 0), r + y, r);
}

std::vector<Operator> make_table() {
  const F a{Primitive::Operand, {}, 0};
  const F b{Primitive::Operand, {}, 1};
  const F c{Primitive::Operand, {}, 2};
  const F d{Primitive::Operand, {}, 3};
  return {
#define AOE_OPERATOR(code, text, family, count, ...) \
  {.opcode = Opcode::code, .name = (text), .kind = OpKind::family, .arity = (count), __VA_ARGS__},
#define AOE_HEAVY(code, text, family, count, ...) \
  AOE_OPERATOR(code, text, family, count, .heavy = true, __VA_ARGS__)
#include "graph/operators.def"
  };
}

}  // namespace

std::span<const Operator> operators() {
  static const std::vector<Operator> table = make_table();
  return table;
}

const Operator& operator_of(Opcode opcode) { return operators()[static_cast<std::size_t>(opcode)]; }

Opcode opcode_named(std::string_view name) {
  const auto row =
      std::ranges::find_if(operators(), [&](const Operator& other) { return other.name == name; });
  return row == operators().end() ? Opcode::Opaque : row->opcode;
}

}  // namespace aoe::graph
