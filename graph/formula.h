// Scalar expressions. A formula defines a pointwise operator for the generators and the reference.
#pragma once

#include <cstdint>
#include <vector>

namespace aoe::graph {

/// Comparisons give 1 or 0. `Max` and `Min` give NaN if either operand is NaN.
enum class Primitive : std::uint8_t {
  Operand,
  Number,
  Add,
  Sub,
  Mul,
  Div,
  Max,
  Min,
  Less,
  LessEqual,
  Equal,
  Abs,
  Sqrt,
  Exp,
  Log,
  Erf,
  Tanh,
  Sin,
  Cos,
  Floor,
  Round,  ///< Half to even.
  Pow,
  Fmod,
  Select,  ///< (condition, if nonzero, if zero)
};

struct Formula {
  Primitive primitive = Primitive::Number;
  double number = 0;  ///< The value of a `Number`; the index of an `Operand`.
  std::vector<Formula> operands;

  Formula(double value) : number(value) {}  // NOLINT(google-explicit-constructor)
  Formula(Primitive kind, std::vector<Formula> arguments, double value = 0)
      : primitive(kind), number(value), operands(std::move(arguments)) {}
  bool operator==(const Formula&) const = default;
};

}  // namespace aoe::graph
