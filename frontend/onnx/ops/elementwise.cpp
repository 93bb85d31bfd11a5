// Arithmetic, comparisons, casts and activations.
#include <fmt/format.h>

#include <cfloat>
#include <cmath>
#include <limits>

#include "frontend/onnx/ops/integer_math.h"

namespace aoe::onnx {
namespace {

using Formula = std::function<ValueId(Op& op, Draft& d, ValueId x)>;

/// Of one floating-point input.
Rule activation(const Formula& formula) {
  return {[=](Op& op) { op.output(formula(op, op.draft, op.float_input(0))); }};
}

/// The inputs from `first` on, which must have one dtype.
std::vector<ValueId> alike(Op& op, std::size_t first = 0) {
  std::vector<ValueId> all{op.input(first)};
  for (std::size_t i = first + 1; i < op.input_count(); ++i) {
    all.push_back(op.input(i));
    const DType a = op.draft.dtype(all.front());
    const DType b = op.draft.dtype(all.back());
    require(a == b, fmt::format("it mixes {} and {}", graph::dtype_name(a), graph::dtype_name(b)));
  }
  return all;
}

Rule pointwise_rule(Opcode opcode, std::optional<DType> result = {}) {
  return {[=](Op& op) { op.output(op.draft.map(opcode, alike(op), result)); }};
}

ValueId combined(Op& op, Opcode opcode) {
  const std::vector<ValueId> all = alike(op);
  ValueId y = all.front();
  for (std::size_t i = 1; i < all.size(); ++i) y = op.draft.map(opcode, {y, all[i]});
  return y;
}

ValueId times(Draft& d, ValueId x, double factor) {
  return factor == 1 ? x : d.map(Opcode::Mul, {x, d.number(factor)});
}

void power(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.input(0);
  const ValueId y = op.input(1);
  // As PyTorch does, which also spells a variance the way the norms do.
  const double exponent = d.rank(y) <= d.rank(x) ? d.single(y).value_or(0) : 0;
  if (exponent == 1) return op.output(x);
  if (exponent == 2) return op.output(d.map(Opcode::Mul, {x, x}));
  if (d.is_float64(x)) return op.output(d.map(Opcode::Pow, {x, y}));
  if (exponent == 3) return op.output(d.map(Opcode::Mul, {d.map(Opcode::Mul, {x, x}), x}));
  if (graph::is_float(d.dtype(x))) {
    if (std::abs(exponent) == 0.5) {
      // Unlike a root, a power treats −0 and −∞ as +0 and +∞.
      const ValueId size = d.map(Opcode::Abs, {x});
      const ValueId infinite =
          d.map(Opcode::Eq, {x, d.number(-std::numeric_limits<double>::infinity())});
      const ValueId base =
          d.map(Opcode::Where, {infinite, size, d.map(Opcode::Add, {x, d.number(0)})});
      return op.output(d.map(exponent > 0 ? Opcode::Sqrt : Opcode::Rsqrt, {base}));
    }
    if (exponent == -1) return op.output(d.map(Opcode::Reciprocal, {x}));
  } else if (graph::is_float(d.dtype(y))) {
    return op.output(integer_to_real_power(d, x, y));
  }
  op.output(d.map(Opcode::Pow, {x, y}));
}

void modulo(Op& op) {
  op.output(op.draft.map(op.flag("fmod") ? Opcode::Fmod : Opcode::Remainder, alike(op)));
}

void clip(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.input(0);
  if (op.opset < 11) {
    const ValueId low = d.number(op.real("min", -FLT_MAX));
    return op.output(d.map(Opcode::Hardtanh, {x, low, d.number(op.real("max", FLT_MAX))}));
  }
  const auto bound = [&](std::size_t index) { return d.reshape(op.input(index), {}); };
  if (op.has(1) && op.has(2)) return op.output(d.map(Opcode::Hardtanh, {x, bound(1), bound(2)}));
  if (op.has(1)) return op.output(d.map(Opcode::ClampMin, {x, bound(1)}));
  op.output(op.has(2) ? d.map(Opcode::ClampMax, {x, bound(2)}) : x);
}

void cast_to(Op& op, ElementType type) {
  // Both concern only 8-bit floats, which are refused.
  op.has("saturate");
  op.has("round_mode");
  op.draft.set_float64_mode(type == kDouble);
  op.output(op.draft.cast(op.input(0), supported_dtype(type)));
}

void cast_like(Op& op) { cast_to(op, element_type_of(op.draft, op.input(1))); }

void where(Op& op) {
  const std::vector<ValueId> both = alike(op, 1);
  require(both.size() == 2, "it takes 3 inputs");
  op.output(op.draft.map(Opcode::Where, {op.input(0), both[0], both[1]}, op.draft.dtype(both[0])));
}

void dropout(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.input(0);
  const bool drops =
      op.has(2) && op.known_integer(2) != 0 && !(op.has(1) && d.single(op.known(1)) == 0);
  require(!drops, "it is in training mode. Export the model after model.eval()");
  op.has(1);
  op.has("ratio");
  op.has("seed");
  op.output(x);
  op.output(d.filled(d.shape(x), 1, op.opset < 10 ? d.dtype(x) : DType::Bool));
}

ValueId is_infinite(Op& op, Draft& d, ValueId x) {
  const bool positive = op.flag("detect_positive", true);
  const bool negative = op.flag("detect_negative", true);
  if (!positive && !negative) return d.filled(d.shape(x), 0, DType::Bool);
  if (negative) x = d.map(positive ? Opcode::Abs : Opcode::Neg, {x});
  return d.map(Opcode::Eq, {x, d.number(std::numeric_limits<double>::infinity())}, DType::Bool);
}

ValueId hard_sigmoid(Op& op, Draft& d, ValueId x) {
  const double alpha = op.real("alpha", 0.2);
  const double beta = op.real("beta", 0.5);
  if (alpha == static_cast<float>(1.0 / 6) && beta == 0.5) return d.map(Opcode::Hardsigmoid, {x});
  const ValueId line = d.map(Opcode::Add, {times(d, x, alpha), d.number(beta)});
  return d.map(Opcode::Hardtanh, {line, d.number(0), d.number(1)});
}

ValueId gelu(Op& op, Draft& d, ValueId x) {
  return d.map(
      op.choice("approximate", {"none", "tanh"}) == "none" ? Opcode::Gelu : Opcode::GeluTanh, {x});
}

ValueId swish(Op& op, Draft& d, ValueId x) {
  const double alpha = op.real("alpha", 1);
  return alpha == 1 ? d.map(Opcode::Silu, {x})
                    : d.map(Opcode::Mul, {x, d.map(Opcode::Sigmoid, {times(d, x, alpha)})});
}

Rule gated(const Formula& gate) {
  return activation([=](Op& op, Draft& d, ValueId x) {
    return d.map(Opcode::Mul, {gate(op, d, x), op.float_input(1)});
  });
}

ValueId selu(Op& op, Draft& d, ValueId x) {
  const ValueId alpha = d.number(op.real("alpha", 1.67326319217681884765625));
  return times(d, d.map(Opcode::Elu, {x, alpha}), op.real("gamma", 1.05070102214813232421875));
}

ValueId celu(Op& op, Draft& d, ValueId x) {
  const double alpha = op.real("alpha", 1);
  const ValueId tail =
      times(d, d.map(Opcode::Expm1, {d.map(Opcode::Div, {x, d.number(alpha)})}), alpha);
  return d.map(Opcode::Add,
               {d.map(Opcode::Relu, {x}), d.map(Opcode::ClampMax, {tail, d.number(0)})});
}

ValueId shrink(Op& op, Draft& d, ValueId x) {
  const double limit = op.real("lambd", 0.5);
  const ValueId bias = d.number(op.real("bias", 0));
  const ValueId above = d.map(Opcode::Where, {d.map(Opcode::Gt, {x, d.number(limit)}),
                                              d.map(Opcode::Sub, {x, bias}), d.number(0)});
  return d.map(Opcode::Where,
               {d.map(Opcode::Lt, {x, d.number(-limit)}), d.map(Opcode::Add, {x, bias}), above});
}

/// From e^|x| - 1, which keeps its digits near 0.
ValueId hyperbolic_sine(Op&, Draft& d, ValueId x) {
  const ValueId size = d.map(Opcode::Abs, {x});
  const ValueId twice = d.map(Opcode::Sub, {d.map(Opcode::Expm1, {size}),
                                            d.map(Opcode::Expm1, {d.map(Opcode::Neg, {size})})});
  return d.map(Opcode::Mul, {times(d, twice, 0.5), d.map(Opcode::Sign, {x})});
}

void add_activations(Rules& rules) {
  for (const auto& [theirs, ours] :
       std::map<std::string, Opcode>{{"Ceil", Opcode::Ceil},
                                     {"Cos", Opcode::Cos},
                                     {"Erf", Opcode::Erf},
                                     {"Exp", Opcode::Exp},
                                     {"Expm1", Opcode::Expm1},
                                     {"Floor", Opcode::Floor},
                                     {"HardSwish", Opcode::Hardswish},
                                     {"Log", Opcode::Log},
                                     {"Log1p", Opcode::Log1p},
                                     {"Reciprocal", Opcode::Reciprocal},
                                     {"Round", Opcode::Round},
                                     {"Sigmoid", Opcode::Sigmoid},
                                     {"Sin", Opcode::Sin},
                                     {"Softplus", Opcode::Softplus},
                                     {"Sqrt", Opcode::Sqrt},
                                     {"Tanh", Opcode::Tanh}}) {
    rules[theirs] =
        activation([opcode = ours](Op&, Draft& d, ValueId x) { return d.map(opcode, {x}); });
  }
  const auto with_alpha = [](Opcode opcode, double fallback) {
    return activation([=](Op& op, Draft& d, ValueId x) {
      return d.map(opcode, {x, d.number(op.real("alpha", fallback))});
    });
  };
  rules["Elu"] = with_alpha(Opcode::Elu, 1);
  rules["LeakyRelu"] = with_alpha(Opcode::LeakyRelu, 0.01);
  rules["Celu"] = activation(celu);
  rules["GeGLU"] = gated(gelu);
  rules["Gelu"] = activation(gelu);
  rules["HardSigmoid"] = activation(hard_sigmoid);
  rules["IsInf"] = activation(is_infinite);
  rules["Selu"] = activation(selu);
  rules["Shrink"] = activation(shrink);
  rules["Sinh"] = activation(hyperbolic_sine);
  rules["SwiGLU"] = gated(swish);
  rules["Swish"] = activation(swish);
  rules["Cosh"] = activation([](Op&, Draft& d, ValueId x) {
    return times(d,
                 d.map(Opcode::Add,
                       {d.map(Opcode::Exp, {x}), d.map(Opcode::Exp, {d.map(Opcode::Neg, {x})})}),
                 0.5);
  });
  rules["Mish"] = activation([](Op&, Draft& d, ValueId x) {
    return d.map(Opcode::Mul, {x, d.map(Opcode::Tanh, {d.map(Opcode::Softplus, {x})})});
  });
  rules["Softsign"] = activation([](Op&, Draft& d, ValueId x) {
    return d.map(Opcode::Div, {x, d.map(Opcode::Add, {d.map(Opcode::Abs, {x}), d.number(1)})});
  });
  rules["Tan"] = activation([](Op&, Draft& d, ValueId x) {
    return d.map(Opcode::Div, {d.map(Opcode::Sin, {x}), d.map(Opcode::Cos, {x})});
  });
  rules["ThresholdedRelu"] = activation([](Op& op, Draft& d, ValueId x) {
    return d.map(Opcode::Where,
                 {d.map(Opcode::Gt, {x, d.number(op.real("alpha", 1))}), x, d.number(0)});
  });
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  add_activations(rules);
  for (const auto& [theirs, ours] : std::map<std::string, Opcode>{{"Abs", Opcode::Abs},
                                                                  {"Add", Opcode::Add},
                                                                  {"And", Opcode::Minimum},
                                                                  {"Div", Opcode::Div},
                                                                  {"Mul", Opcode::Mul},
                                                                  {"Neg", Opcode::Neg},
                                                                  {"Or", Opcode::Maximum},
                                                                  {"PRelu", Opcode::LeakyRelu},
                                                                  {"Relu", Opcode::Relu},
                                                                  {"Sign", Opcode::Sign},
                                                                  {"Sub", Opcode::Sub}}) {
    rules[theirs] = pointwise_rule(ours);
  }
  for (const auto& [theirs, ours] : std::map<std::string, Opcode>{{"Equal", Opcode::Eq},
                                                                  {"Greater", Opcode::Gt},
                                                                  {"GreaterOrEqual", Opcode::Ge},
                                                                  {"IsNaN", Opcode::Isnan},
                                                                  {"Less", Opcode::Lt},
                                                                  {"LessOrEqual", Opcode::Le},
                                                                  {"Xor", Opcode::Ne}}) {
    rules[theirs] = pointwise_rule(ours, DType::Bool);
  }
  rules["Max"] = {[](Op& op) { op.output(combined(op, Opcode::Maximum)); }};
  rules["Min"] = {[](Op& op) { op.output(combined(op, Opcode::Minimum)); }};
  rules["Sum"] = {[](Op& op) { op.output(combined(op, Opcode::Add)); }};
  rules["Mean"] = activation([](Op& op, Draft& d, ValueId) {
    return d.map(Opcode::Div,
                 {combined(op, Opcode::Add), d.number(static_cast<double>(op.input_count()))});
  });
  rules["Not"] = {[](Op& op) {
    op.output(op.draft.map(Opcode::Eq, {op.input(0), op.draft.number(0)}, DType::Bool));
  }};
  rules["Cast"] = {[](Op& op) { cast_to(op, op.integer("to")); }, Floats::Inspected};
  rules["CastLike"] = {cast_like, Floats::Inspected};
  rules["Clip"] = {clip};
  rules["Dropout"] = {dropout, Floats::Moved};
  rules["Mod"] = {modulo};
  rules["Pow"] = {power};
  rules["Where"] = {where, Floats::Moved};
}

}  // namespace aoe::onnx
