#include "compiler/cpu/indexing/scalar.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "compiler/cpu/pointwise.h"
#include "graph/analysis/integers.h"

namespace aoe::compiler::cpu::indexing {
namespace {

using graph::DType;
using graph::Formula;
using graph::Primitive;
using ir::Expr;
using ir::Op;

bool is_index(const Expr& value) { return value.type() == ir::kIndex; }
Expr on_int64(Op op, std::vector<Expr> operands) {
  return ir::call(op, ir::kIndex, std::move(operands));
}
Expr nonzero(const Expr& value) { return ir::equal(ir::equal(value, 0), 0); }

Expr as_float(const Expr& value) {
  return value.type().is_vector() ? ir::first_lane(value) : ir::cast(ir::kFloat32, value);
}

Expr integer_primitive(Primitive primitive, const Expr& a, const Expr& b) {
  switch (primitive) {
      // clang-format off
    case Primitive::Add:  return on_int64(Op::WrappingAdd, {a, b});
    case Primitive::Sub:  return on_int64(Op::WrappingSub, {a, b});
    case Primitive::Mul:  return on_int64(Op::WrappingMul, {a, b});
    case Primitive::Div:  return on_int64(Op::Quotient, {a, b});
    case Primitive::Fmod: return on_int64(Op::Remainder, {a, b});
    case Primitive::Pow:  return on_int64(Op::PowInteger, {a, b});
    case Primitive::Max:  return ir::max(a, b);
    case Primitive::Min:  return ir::min(a, b);
    case Primitive::Abs:  return ir::max(a, on_int64(Op::WrappingSub, {0, a}));
    default:              return a;
      // clang-format on
  }
}

/// Emits a formula that mixes integers and floats. The float parts are computed in vectors, so that
/// they give the same results as in any other kernel.
Expr emit_mixed(ir::Builder& code, const Formula& formula, std::span<const Expr> operands,
                const std::vector<bool>& integers) {
  const Primitive kind = formula.primitive;
  const bool integer = graph::is_integer(formula, integers);
  if (kind == Primitive::Operand) return operands[static_cast<std::size_t>(formula.number)];
  if (kind == Primitive::Number) {
    return integer ? Expr{graph::truncate_to_int64(formula.number)} : ir::real(formula.number);
  }
  std::vector<Expr> in;
  in.reserve(formula.operands.size());
  for (const Formula& operand : formula.operands) {
    in.push_back(code.let("t", emit_mixed(code, operand, operands, integers)));
  }
  const auto either_kind = [](const Expr& value, bool whole) {
    return whole ? value : as_float(value);
  };
  if (kind == Primitive::Select) {
    return ir::select(nonzero(in[0]), either_kind(in[1], integer), either_kind(in[2], integer));
  }
  const bool exact = std::ranges::all_of(in, is_index);
  const Expr a = either_kind(in.front(), exact);
  const Expr b = either_kind(in.back(), exact);
  if (kind == Primitive::Less) return ir::less(a, b);
  if (kind == Primitive::LessEqual) return ir::less_equal(a, b);
  if (kind == Primitive::Equal) return ir::equal(a, b);
  if (integer) return integer_primitive(kind, a, b);
  return as_float(emit_primitive(kind, code.splat(a), code.splat(b)));
}

}  // namespace

Expr converted(const ir::Builder& code, const Expr& value, DType dtype) {
  if (dtype == DType::Float32) return as_float(value);
  if (graph::is_float(dtype)) return as_float(as_stored(code.splat(value), dtype));
  if (dtype == DType::Bool) return nonzero(is_index(value) ? value : as_float(value));
  Expr whole = is_index(value) ? value : on_int64(Op::Truncate, {as_float(value)});
  if (dtype == DType::Int64) return whole;
  return on_int64(dtype == DType::Uint8 ? Op::LowBits : Op::SignedBits,
                  {whole, 8 * graph::element_bytes(dtype)});
}

Expr emit_scalar(ir::Builder& code, const graph::Graph& graph, const graph::Node& node,
                 std::span<const Expr> operands) {
  const DType dtype = graph.type(node.outputs[0]).dtype;
  if (node.op == graph::Opcode::Constant) {
    const double value = node.real("value");
    const bool whole = !graph::is_float(dtype) || graph::is_integer(value, {});
    return whole ? Expr{graph::wrap_to_dtype(graph::truncate_to_int64(value), dtype)}
                 : converted(code, ir::real(value), dtype);
  }
  return converted(code,
                   emit_mixed(code, graph::operator_of(node.op).formula.value(), operands,
                              graph::integer_operands(graph, node)),
                   dtype);
}

Accumulator::Accumulator(ir::Builder& code, const graph::Graph& graph, const graph::Node& node)
    : code_(&code),
      dtype_(graph.type(node.outputs[0]).dtype),
      sums_(node.op != graph::Opcode::Amax) {
  if (graph::integer_operands(graph, node)[0]) {
    total_ = code.var("total", sums_ ? 0 : std::numeric_limits<std::int64_t>::min());
  } else {
    const Expr least = code.splat(ir::real(-std::numeric_limits<double>::infinity()));
    total_ = code.var("total", sums_ ? ir::cast(ir::kFloat64, 0) : least);
  }
}

void Accumulator::add(const Expr& term) const {
  if (!sums_) {
    code_->assign(total_, ir::max(total_, term));
  } else if (is_index(total_)) {
    code_->assign(total_, on_int64(Op::WrappingAdd, {total_, term}));
  } else {
    code_->assign(total_, total_ + ir::cast(ir::kFloat64, term));
  }
}

}  // namespace aoe::compiler::cpu::indexing
