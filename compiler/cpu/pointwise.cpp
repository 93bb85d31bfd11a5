#include "compiler/cpu/pointwise.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>
#include <vector>

#include "compiler/analysis/dataflow.h"
#include "graph/analysis/integers.h"

namespace aoe::compiler::cpu {
namespace {

using analysis::is_comparison;
using graph::Formula;
using graph::Primitive;
using ir::Expr;

/// Emits each distinct part of a formula once.
class FormulaEmitter {
 public:
  FormulaEmitter(ir::Builder& code, std::span<const Expr> operands)
      : code_(code), operands_(operands) {}

  Expr value(const Formula& formula) {
    if (formula.primitive == Primitive::Number) return code_.splat(ir::real(formula.number));
    if (formula.primitive == Primitive::Operand) {
      return code_.splat(operands_[static_cast<std::size_t>(formula.number)]);
    }
    for (const auto& [known, result] : done_) {
      if (*known == formula) return result;
    }
    Expr result = code_.let("t", compute(formula));
    done_.emplace_back(&formula, result);
    return result;
  }

 private:
  Expr mask(const Formula& comparison) {
    const Expr a = value(comparison.operands[0]);
    const Expr b = value(comparison.operands[1]);
    if (comparison.primitive == Primitive::Less) return ir::less(a, b);
    return comparison.primitive == Primitive::Equal ? ir::equal(a, b) : ir::less_equal(a, b);
  }

  Expr choose(const Formula& formula) {
    const Formula& condition = formula.operands[0];
    const Expr yes = value(formula.operands[1]);
    const Expr no = value(formula.operands[2]);
    if (is_comparison(condition)) return ir::select(mask(condition), yes, no);
    return ir::select(ir::equal(value(condition), ir::real(0)), no, yes);
  }

  Expr compute(const Formula& formula) {
    if (is_comparison(formula)) return ir::select(mask(formula), ir::real(1), ir::real(0));
    if (formula.primitive == Primitive::Select) return choose(formula);
    const Expr a = value(formula.operands.front());
    return emit_primitive(formula.primitive, a, value(formula.operands.back()));
  }

  ir::Builder& code_;
  std::span<const Expr> operands_;
  std::vector<std::pair<const Formula*, Expr>> done_;
};

/// Equals the formula of `quantize_linear` in about half the instructions. One clamp disposes of a
/// NaN, and the result is then a valid byte, which needs no wrapping.
Expr emit_quantize(ir::Builder& code, std::span<const Expr> operands) {
  const auto operand = [&](std::size_t i) { return code.splat(operands[i]); };
  const Expr steps = ir::lanewise(ir::Op::Round, operand(0) / operand(1)) + operand(2);
  const Expr raised = ir::lanewise(ir::Op::MaxOrSecond, steps, operand(3));
  return code.let("t", ir::lanewise(ir::Op::MinOrSecond, raised, operand(3) + ir::real(255)));
}

}  // namespace

Expr emit_pointwise(ir::Builder& code, const graph::Node& node, graph::DType dtype,
                    std::span<const Expr> operands) {
  if (node.op == graph::Opcode::Constant) {
    const double value = node.real("value");
    if (graph::is_float(dtype)) return as_stored(code.splat(ir::real(value)), dtype);
    return code.splat(graph::wrap_to_dtype(graph::truncate_to_int64(value), dtype));
  }
  if (node.op == graph::Opcode::Quantize && graph::is_byte(dtype))
    return emit_quantize(code, operands);
  const std::optional<Formula>& formula = graph::operator_of(node.op).formula;
  if (!formula) throw std::logic_error(node.name() + " is not pointwise");
  Expr result = FormulaEmitter{code, operands}.value(*formula);
  return is_comparison(*formula) ? result : as_stored(result, dtype);
}

Expr emit_primitive(Primitive primitive, const Expr& a, const Expr& b) {
  switch (primitive) {
      // clang-format off
    case Primitive::Add:   return a + b;
    case Primitive::Sub:   return a - b;
    case Primitive::Mul:   return a * b;
    case Primitive::Div:   return a / b;
    case Primitive::Max:   return ir::max(a, b);
    case Primitive::Min:   return ir::min(a, b);
    case Primitive::Abs:   return ir::lanewise(ir::Op::Abs, a);
    case Primitive::Sqrt:  return ir::lanewise(ir::Op::Sqrt, a);
    case Primitive::Exp:   return ir::lanewise(ir::Op::Exp, a);
    case Primitive::Log:   return ir::lanewise(ir::Op::Log, a);
    case Primitive::Erf:   return ir::lanewise(ir::Op::Erf, a);
    case Primitive::Tanh:  return ir::lanewise(ir::Op::Tanh, a);
    case Primitive::Sin:   return ir::lanewise(ir::Op::Sin, a);
    case Primitive::Cos:   return ir::lanewise(ir::Op::Cos, a);
    case Primitive::Floor: return ir::lanewise(ir::Op::Floor, a);
    case Primitive::Round: return ir::lanewise(ir::Op::Round, a);
    case Primitive::Pow:   return ir::lanewise(ir::Op::Pow, a, b);
    case Primitive::Fmod:  return ir::lanewise(ir::Op::Fmod, a, b);
    default:               throw std::logic_error("a formula's primitive has no vector form");
      // clang-format on
  }
}

bool is_function(Primitive primitive) {
  constexpr std::array kFunctions{Primitive::Exp, Primitive::Log, Primitive::Erf, Primitive::Tanh,
                                  Primitive::Sin, Primitive::Cos, Primitive::Pow, Primitive::Fmod};
  return std::ranges::count(kFunctions, primitive) > 0;
}

Expr as_stored(const Expr& vector, graph::DType dtype) {
  if (dtype == graph::DType::Float32) return vector;
  if (dtype == graph::DType::Bool) {
    return ir::select(ir::equal(vector, ir::real(0)), ir::real(0), ir::real(1));
  }
  return ir::call_overload(ir::type_of(dtype), ir::Op::AsStored, vector.type(), {vector});
}

}  // namespace aoe::compiler::cpu
