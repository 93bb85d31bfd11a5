// Arithmetic, comparisons, casts and activations.
#include <fmt/format.h>

#include <cfloat>
#include <cmath>
#include <limits>

#include "frontend/decompositions/pointwise.h"
#include "frontend/onnx/ops/integer_math.h"
#include "frontend/onnx/refuse.h"

namespace aoe::onnx {
namespace {

using Activation = std::function<ValueId(NodeContext& op, ModelBuilder& b, ValueId x)>;

/// Makes the rule for an operator of one floating-point input.
Rule activation(const Activation& formula) {
  return {[=](NodeContext& op) { op.output(formula(op, op.builder, op.float_input(0))); }};
}

/// Returns the inputs from `first` on, which must all have the same dtype.
std::vector<ValueId> same_dtype_inputs(NodeContext& op, std::size_t first = 0) {
  std::vector<ValueId> all{op.input(first)};
  for (std::size_t i = first + 1; i < op.input_count(); ++i) {
    all.push_back(op.input(i));
    const DType a = op.builder.dtype(all.front());
    const DType b = op.builder.dtype(all.back());
    require(a == b, fmt::format("it mixes {} and {}", graph::dtype_name(a), graph::dtype_name(b)));
  }
  return all;
}

Rule pointwise_rule(Opcode opcode, std::optional<DType> result = {}) {
  return {
      [=](NodeContext& op) { op.output(op.builder.map(opcode, same_dtype_inputs(op), result)); }};
}

ValueId fold_inputs(NodeContext& op, Opcode opcode) {
  const std::vector<ValueId> all = same_dtype_inputs(op);
  ValueId y = all.front();
  for (std::size_t i = 1; i < all.size(); ++i) y = op.builder.map(opcode, {y, all[i]});
  return y;
}

void power(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.input(0);
  const ValueId y = op.input(1);
  // Special exponents are expanded as in PyTorch. A square then also matches the variance of a
  // norm.
  const double exponent = b.rank(y) <= b.rank(x) ? b.known_scalar(y).value_or(0) : 0;
  if (exponent == 1) return op.output(x);
  const bool is_float = graph::is_float(b.dtype(x));
  if (exponent == 2 || (!b.is_float64(x) && (is_float || exponent > 0))) {
    if (const auto result = power_by_arithmetic(b, x, exponent, b.dtype(x)))
      return op.output(*result);
  }
  if (is_float && !b.is_float64(x) && std::abs(exponent) == 0.5) {
    // Unlike a root, a power treats −0 and −∞ as +0 and +∞.
    const ValueId size = b.map(Opcode::Abs, {x});
    const ValueId infinite =
        b.map(Opcode::Eq, {x, b.number(-std::numeric_limits<double>::infinity())});
    const ValueId base =
        b.map(Opcode::Where, {infinite, size, b.map(Opcode::Add, {x, b.number(0)})});
    return op.output(b.map(exponent > 0 ? Opcode::Sqrt : Opcode::Rsqrt, {base}));
  }
  if (!is_float && graph::is_float(b.dtype(y))) return op.output(integer_to_real_power(b, x, y));
  op.output(b.map(Opcode::Pow, {x, y}));
}

void modulo(NodeContext& op) {
  op.output(
      op.builder.map(op.flag("fmod") ? Opcode::Fmod : Opcode::Remainder, same_dtype_inputs(op)));
}

void clip(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.input(0);
  if (op.opset < 11) {
    const ValueId low = b.number(op.real("min", -FLT_MAX));
    return op.output(b.map(Opcode::Hardtanh, {x, low, b.number(op.real("max", FLT_MAX))}));
  }
  const auto bound = [&](std::size_t index) { return b.reshape(op.input(index), {}); };
  if (op.has(1) && op.has(2)) return op.output(b.map(Opcode::Hardtanh, {x, bound(1), bound(2)}));
  if (op.has(1)) return op.output(b.map(Opcode::ClampMin, {x, bound(1)}));
  op.output(op.has(2) ? b.map(Opcode::ClampMax, {x, bound(2)}) : x);
}

void cast_to(NodeContext& op, ElementType type) {
  // Ignore these two attributes: they concern only 8-bit floats, which kernels lack.
  op.has("saturate");
  op.has("round_mode");
  op.builder.set_float64_mode(type == kDouble);
  op.output(op.builder.cast(op.input(0), supported_dtype(type)));
}

void cast_like(NodeContext& op) { cast_to(op, element_type_of(op.builder, op.input(1))); }

void where(NodeContext& op) {
  const std::vector<ValueId> both = same_dtype_inputs(op, 1);
  require(both.size() == 2, "it takes 3 inputs");
  op.output(
      op.builder.map(Opcode::Where, {op.input(0), both[0], both[1]}, op.builder.dtype(both[0])));
}

void dropout(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.input(0);
  const bool drops =
      op.has(2) && op.known_integer(2) != 0 && !(op.has(1) && b.known_scalar(op.known(1)) == 0);
  if (drops) leave_to_host("it is in training mode. Export the model after model.eval()");
  op.has(1);
  op.has("ratio");
  op.has("seed");
  op.output(x);
  op.output(b.filled(b.shape(x), 1, op.opset < 10 ? b.dtype(x) : DType::Bool));
}

ValueId is_infinite(NodeContext& op, ModelBuilder& b, ValueId x) {
  const bool positive = op.flag("detect_positive", true);
  const bool negative = op.flag("detect_negative", true);
  if (!positive && !negative) return b.filled(b.shape(x), 0, DType::Bool);
  if (negative) x = b.map(positive ? Opcode::Abs : Opcode::Neg, {x});
  return b.map(Opcode::Eq, {x, b.number(std::numeric_limits<double>::infinity())}, DType::Bool);
}

ValueId gelu(NodeContext& op, ModelBuilder& b, ValueId x) {
  return b.map(
      op.choice("approximate", {"none", "tanh"}) == "none" ? Opcode::Gelu : Opcode::GeluTanh, {x});
}

ValueId swish_node(NodeContext& op, ModelBuilder& b, ValueId x) {
  return swish(b, x, op.real("alpha", 1));
}

Rule gated(const Activation& gate) {
  return activation([=](NodeContext& op, ModelBuilder& b, ValueId x) {
    return b.map(Opcode::Mul, {gate(op, b, x), op.float_input(1)});
  });
}

void add_activations(Rules& rules) {
  for (const auto& [name, row] : std::map<std::string, Opcode>{{"Ceil", Opcode::Ceil},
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
    rules[name] = activation(
        [opcode = row](NodeContext&, ModelBuilder& b, ValueId x) { return b.map(opcode, {x}); });
  }
  const auto with_alpha = [](Opcode opcode, double fallback) {
    return activation([=](NodeContext& op, ModelBuilder& b, ValueId x) {
      return b.map(opcode, {x, b.number(op.real("alpha", fallback))});
    });
  };
  rules["Elu"] = with_alpha(Opcode::Elu, 1);
  rules["LeakyRelu"] = with_alpha(Opcode::LeakyRelu, 0.01);
  const auto with_two = [](auto function, const char* first, double first_default,
                           const char* second, double second_default) {
    return activation([=](NodeContext& op, ModelBuilder& b, ValueId x) {
      return function(b, x, op.real(first, first_default), op.real(second, second_default));
    });
  };
  rules["HardSigmoid"] = with_two(frontend::hard_sigmoid, "alpha", 0.2, "beta", 0.5);
  rules["Selu"] = with_two(frontend::selu, "alpha", 1.67326319217681884765625, "gamma",
                           1.05070102214813232421875);
  rules["Shrink"] = with_two(frontend::shrink, "lambd", 0.5, "bias", 0);
  for (const auto& [name, function] : {std::pair{"Cosh", &frontend::cosh},
                                       {"Mish", &frontend::mish},
                                       {"Sinh", &frontend::sinh},
                                       {"Softsign", &frontend::softsign},
                                       {"Tan", &frontend::tan}}) {
    rules[name] = activation(
        [apply = function](NodeContext&, ModelBuilder& b, ValueId x) { return apply(b, x); });
  }
  rules["Celu"] = activation(
      [](NodeContext& op, ModelBuilder& b, ValueId x) { return celu(b, x, op.real("alpha", 1)); });
  rules["GeGLU"] = gated(gelu);
  rules["Gelu"] = activation(gelu);
  rules["IsInf"] = activation(is_infinite);
  rules["SwiGLU"] = gated(swish_node);
  rules["Swish"] = activation(swish_node);
  rules["ThresholdedRelu"] = activation([](NodeContext& op, ModelBuilder& b, ValueId x) {
    return b.map(Opcode::Where,
                 {b.map(Opcode::Gt, {x, b.number(op.real("alpha", 1))}), x, b.number(0)});
  });
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  add_activations(rules);
  for (const auto& [name, row] : std::map<std::string, Opcode>{{"Abs", Opcode::Abs},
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
    rules[name] = pointwise_rule(row);
  }
  for (const auto& [name, row] : std::map<std::string, Opcode>{{"Equal", Opcode::Eq},
                                                               {"Greater", Opcode::Gt},
                                                               {"GreaterOrEqual", Opcode::Ge},
                                                               {"IsNaN", Opcode::Isnan},
                                                               {"Less", Opcode::Lt},
                                                               {"LessOrEqual", Opcode::Le},
                                                               {"Xor", Opcode::Ne}}) {
    rules[name] = pointwise_rule(row, DType::Bool);
  }
  rules["Max"] = {[](NodeContext& op) { op.output(fold_inputs(op, Opcode::Maximum)); }};
  rules["Min"] = {[](NodeContext& op) { op.output(fold_inputs(op, Opcode::Minimum)); }};
  rules["Sum"] = {[](NodeContext& op) { op.output(fold_inputs(op, Opcode::Add)); }};
  rules["Mean"] = activation([](NodeContext& op, ModelBuilder& b, ValueId) {
    return b.map(Opcode::Div,
                 {fold_inputs(op, Opcode::Add), b.number(static_cast<double>(op.input_count()))});
  });
  rules["Not"] = {[](NodeContext& op) {
    op.output(op.builder.map(Opcode::Eq, {op.input(0), op.builder.number(0)}, DType::Bool));
  }};
  rules["Cast"] = {[](NodeContext& op) { cast_to(op, op.integer("to")); }, FloatInputs::Raw,
                   HeldIntegers::Read};
  rules["CastLike"] = {cast_like, FloatInputs::Raw};
  rules["Clip"] = {clip};
  rules["Dropout"] = {dropout, FloatInputs::Moved};
  rules["Mod"] = {modulo};
  rules["Pow"] = {power};
  rules["Where"] = {where, FloatInputs::Moved};
}

}  // namespace aoe::onnx
