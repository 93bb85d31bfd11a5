#include "frontend/decompositions/pointwise.h"

namespace aoe::frontend {

ValueId times(GraphBuilder& b, ValueId x, double factor) {
  return factor == 1 ? x : b.map(Opcode::Mul, {x, b.number(factor)});
}

std::optional<ValueId> power_by_arithmetic(GraphBuilder& b, ValueId x, double exponent,
                                           DType dtype) {
  if (exponent == -1) return b.map(Opcode::Reciprocal, {x}, dtype);
  if (exponent != 2 && exponent != 3) return std::nullopt;
  const ValueId square = b.map(Opcode::Mul, {x, x}, dtype);
  return exponent == 2 ? square : b.map(Opcode::Mul, {square, x});
}

ValueId celu(GraphBuilder& b, ValueId x, double alpha) {
  const ValueId tail =
      times(b, b.map(Opcode::Expm1, {b.map(Opcode::Div, {x, b.number(alpha)})}), alpha);
  return b.map(Opcode::Add,
               {b.map(Opcode::Relu, {x}), b.map(Opcode::ClampMax, {tail, b.number(0)})});
}

ValueId cosh(GraphBuilder& b, ValueId x) {
  const ValueId rising = b.map(Opcode::Exp, {x});
  const ValueId falling = b.map(Opcode::Exp, {b.map(Opcode::Neg, {x})});
  return times(b, b.map(Opcode::Add, {rising, falling}), 0.5);
}

ValueId hard_sigmoid(GraphBuilder& b, ValueId x, double alpha, double beta) {
  if (alpha == static_cast<float>(1.0 / 6) && beta == 0.5) return b.map(Opcode::Hardsigmoid, {x});
  const ValueId line = b.map(Opcode::Add, {times(b, x, alpha), b.number(beta)});
  return b.map(Opcode::Hardtanh, {line, b.number(0), b.number(1)});
}

ValueId mish(GraphBuilder& b, ValueId x) {
  return b.map(Opcode::Mul, {x, b.map(Opcode::Tanh, {b.map(Opcode::Softplus, {x})})});
}

ValueId selu(GraphBuilder& b, ValueId x, double alpha, double gamma) {
  return times(b, b.map(Opcode::Elu, {x, b.number(alpha)}), gamma);
}

ValueId shrink(GraphBuilder& b, ValueId x, double limit, double bias) {
  const ValueId shift = b.number(bias);
  const ValueId above = b.map(Opcode::Where, {b.map(Opcode::Gt, {x, b.number(limit)}),
                                              b.map(Opcode::Sub, {x, shift}), b.number(0)});
  return b.map(Opcode::Where,
               {b.map(Opcode::Lt, {x, b.number(-limit)}), b.map(Opcode::Add, {x, shift}), above});
}

// Uses expm1, which is accurate near 0.
ValueId sinh(GraphBuilder& b, ValueId x) {
  const ValueId size = b.map(Opcode::Abs, {x});
  const ValueId twice = b.map(Opcode::Sub, {b.map(Opcode::Expm1, {size}),
                                            b.map(Opcode::Expm1, {b.map(Opcode::Neg, {size})})});
  return b.map(Opcode::Mul, {times(b, twice, 0.5), b.map(Opcode::Sign, {x})});
}

ValueId softsign(GraphBuilder& b, ValueId x) {
  return b.map(Opcode::Div, {x, b.map(Opcode::Add, {b.map(Opcode::Abs, {x}), b.number(1)})});
}

ValueId swish(GraphBuilder& b, ValueId x, double alpha) {
  return alpha == 1 ? b.map(Opcode::Silu, {x})
                    : b.map(Opcode::Mul, {x, b.map(Opcode::Sigmoid, {times(b, x, alpha)})});
}

ValueId tan(GraphBuilder& b, ValueId x) {
  return b.map(Opcode::Div, {b.map(Opcode::Sin, {x}), b.map(Opcode::Cos, {x})});
}

}  // namespace aoe::frontend
