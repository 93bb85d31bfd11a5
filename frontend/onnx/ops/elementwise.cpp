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

Rule pointwise_rule(std::string_view name, std::optional<DType> result = {}) {
  return {[=](Op& op) { op.output(op.draft.map(name, alike(op), result)); }};
}

ValueId combined(Op& op, std::string_view name) {
  const std::vector<ValueId> all = alike(op);
  ValueId y = all.front();
  for (std::size_t i = 1; i < all.size(); ++i) y = op.draft.map(name, {y, all[i]});
  return y;
}

ValueId times(Draft& d, ValueId x, double factor) {
  return factor == 1 ? x : d.map("mul", {x, d.number(factor)});
}

void power(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.input(0);
  const ValueId y = op.input(1);
  // As PyTorch does, which also spells a variance the way the norms do.
  const double exponent = d.rank(y) <= d.rank(x) ? d.single(y).value_or(0) : 0;
  if (exponent == 1) return op.output(x);
  if (exponent == 2) return op.output(d.map("mul", {x, x}));
  if (d.is_float64(x)) return op.output(d.map("pow", {x, y}));
  if (exponent == 3) return op.output(d.map("mul", {d.map("mul", {x, x}), x}));
  if (graph::is_float(d.dtype(x))) {
    if (std::abs(exponent) == 0.5) {
      // Unlike a root, a power treats −0 and −∞ as +0 and +∞.
      const ValueId size = d.map("abs", {x});
      const ValueId infinite = d.map("eq", {x, d.number(-std::numeric_limits<double>::infinity())});
      const ValueId base = d.map("where", {infinite, size, d.map("add", {x, d.number(0)})});
      return op.output(d.map(exponent > 0 ? "sqrt" : "rsqrt", {base}));
    }
    if (exponent == -1) return op.output(d.map("reciprocal", {x}));
  } else if (graph::is_float(d.dtype(y))) {
    return op.output(integer_to_real_power(d, x, y));
  }
  op.output(d.map("pow", {x, y}));
}

void modulo(Op& op) { op.output(op.draft.map(op.flag("fmod") ? "fmod" : "remainder", alike(op))); }

void clip(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.input(0);
  if (op.opset < 11) {
    const ValueId low = d.number(op.real("min", -FLT_MAX));
    return op.output(d.map("hardtanh", {x, low, d.number(op.real("max", FLT_MAX))}));
  }
  const auto bound = [&](std::size_t index) { return d.reshape(op.input(index), {}); };
  if (op.has(1) && op.has(2)) return op.output(d.map("hardtanh", {x, bound(1), bound(2)}));
  if (op.has(1)) return op.output(d.map("clamp_min", {x, bound(1)}));
  op.output(op.has(2) ? d.map("clamp_max", {x, bound(2)}) : x);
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
  op.output(op.draft.map("where", {op.input(0), both[0], both[1]}, op.draft.dtype(both[0])));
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
  if (negative) x = d.map(positive ? "abs" : "neg", {x});
  return d.map("eq", {x, d.number(std::numeric_limits<double>::infinity())}, DType::Bool);
}

ValueId hard_sigmoid(Op& op, Draft& d, ValueId x) {
  const double alpha = op.real("alpha", 0.2);
  const double beta = op.real("beta", 0.5);
  if (alpha == static_cast<float>(1.0 / 6) && beta == 0.5) return d.map("hardsigmoid", {x});
  const ValueId line = d.map("add", {times(d, x, alpha), d.number(beta)});
  return d.map("hardtanh", {line, d.number(0), d.number(1)});
}

ValueId gelu(Op& op, Draft& d, ValueId x) {
  return d.map(op.choice("approximate", {"none", "tanh"}) == "none" ? "gelu" : "gelu_tanh", {x});
}

ValueId swish(Op& op, Draft& d, ValueId x) {
  const double alpha = op.real("alpha", 1);
  return alpha == 1 ? d.map("silu", {x})
                    : d.map("mul", {x, d.map("sigmoid", {times(d, x, alpha)})});
}

Rule gated(const Formula& gate) {
  return activation([=](Op& op, Draft& d, ValueId x) {
    return d.map("mul", {gate(op, d, x), op.float_input(1)});
  });
}

ValueId selu(Op& op, Draft& d, ValueId x) {
  const ValueId alpha = d.number(op.real("alpha", 1.67326319217681884765625));
  return times(d, d.map("elu", {x, alpha}), op.real("gamma", 1.05070102214813232421875));
}

ValueId celu(Op& op, Draft& d, ValueId x) {
  const double alpha = op.real("alpha", 1);
  const ValueId tail = times(d, d.map("expm1", {d.map("div", {x, d.number(alpha)})}), alpha);
  return d.map("add", {d.map("relu", {x}), d.map("clamp_max", {tail, d.number(0)})});
}

ValueId shrink(Op& op, Draft& d, ValueId x) {
  const double limit = op.real("lambd", 0.5);
  const ValueId bias = d.number(op.real("bias", 0));
  const ValueId above =
      d.map("where", {d.map("gt", {x, d.number(limit)}), d.map("sub", {x, bias}), d.number(0)});
  return d.map("where", {d.map("lt", {x, d.number(-limit)}), d.map("add", {x, bias}), above});
}

/// From e^|x| - 1, which keeps its digits near 0.
ValueId hyperbolic_sine(Op&, Draft& d, ValueId x) {
  const ValueId size = d.map("abs", {x});
  const ValueId twice =
      d.map("sub", {d.map("expm1", {size}), d.map("expm1", {d.map("neg", {size})})});
  return d.map("mul", {times(d, twice, 0.5), d.map("sign", {x})});
}

void add_activations(Rules& rules) {
  for (const auto& [theirs, ours] :
       std::map<std::string, std::string_view>{{"Ceil", "ceil"},
                                               {"Cos", "cos"},
                                               {"Erf", "erf"},
                                               {"Exp", "exp"},
                                               {"Expm1", "expm1"},
                                               {"Floor", "floor"},
                                               {"HardSwish", "hardswish"},
                                               {"Log", "log"},
                                               {"Log1p", "log1p"},
                                               {"Reciprocal", "reciprocal"},
                                               {"Round", "round"},
                                               {"Sigmoid", "sigmoid"},
                                               {"Sin", "sin"},
                                               {"Softplus", "softplus"},
                                               {"Sqrt", "sqrt"},
                                               {"Tanh", "tanh"}}) {
    rules[theirs] =
        activation([name = ours](Op&, Draft& d, ValueId x) { return d.map(name, {x}); });
  }
  const auto with_alpha = [](std::string_view name, double fallback) {
    return activation([=](Op& op, Draft& d, ValueId x) {
      return d.map(name, {x, d.number(op.real("alpha", fallback))});
    });
  };
  rules["Elu"] = with_alpha("elu", 1);
  rules["LeakyRelu"] = with_alpha("leaky_relu", 0.01);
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
    return times(d, d.map("add", {d.map("exp", {x}), d.map("exp", {d.map("neg", {x})})}), 0.5);
  });
  rules["Mish"] = activation([](Op&, Draft& d, ValueId x) {
    return d.map("mul", {x, d.map("tanh", {d.map("softplus", {x})})});
  });
  rules["Softsign"] = activation([](Op&, Draft& d, ValueId x) {
    return d.map("div", {x, d.map("add", {d.map("abs", {x}), d.number(1)})});
  });
  rules["Tan"] = activation([](Op&, Draft& d, ValueId x) {
    return d.map("div", {d.map("sin", {x}), d.map("cos", {x})});
  });
  rules["ThresholdedRelu"] = activation([](Op& op, Draft& d, ValueId x) {
    return d.map("where", {d.map("gt", {x, d.number(op.real("alpha", 1))}), x, d.number(0)});
  });
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  add_activations(rules);
  for (const auto& [theirs, ours] : std::map<std::string, std::string_view>{{"Abs", "abs"},
                                                                            {"Add", "add"},
                                                                            {"And", "minimum"},
                                                                            {"Div", "div"},
                                                                            {"Mul", "mul"},
                                                                            {"Neg", "neg"},
                                                                            {"Or", "maximum"},
                                                                            {"PRelu", "leaky_relu"},
                                                                            {"Relu", "relu"},
                                                                            {"Sign", "sign"},
                                                                            {"Sub", "sub"}}) {
    rules[theirs] = pointwise_rule(ours);
  }
  for (const auto& [theirs, ours] :
       std::map<std::string, std::string_view>{{"Equal", "eq"},
                                               {"Greater", "gt"},
                                               {"GreaterOrEqual", "ge"},
                                               {"IsNaN", "isnan"},
                                               {"Less", "lt"},
                                               {"LessOrEqual", "le"},
                                               {"Xor", "ne"}}) {
    rules[theirs] = pointwise_rule(ours, DType::Bool);
  }
  rules["Max"] = {[](Op& op) { op.output(combined(op, "maximum")); }};
  rules["Min"] = {[](Op& op) { op.output(combined(op, "minimum")); }};
  rules["Sum"] = {[](Op& op) { op.output(combined(op, "add")); }};
  rules["Mean"] = activation([](Op& op, Draft& d, ValueId) {
    return d.map("div", {combined(op, "add"), d.number(static_cast<double>(op.input_count()))});
  });
  rules["Not"] = {[](Op& op) {
    op.output(op.draft.map("eq", {op.input(0), op.draft.number(0)}, DType::Bool));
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
