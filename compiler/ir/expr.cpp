#include "compiler/ir/expr.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace aoe::compiler::ir {
namespace {

Expr arithmetic(Op op, const Expr& a, const Expr& b) {
  if (a.type().is_pointer) {
    if ((op != Op::Add && op != Op::Sub) || !b.type().is_integer() || b.type().is_vector()) {
      type_error("a pointer can only be moved by an integer", a.type(), b.type());
    }
    return call(op, a.type(), {a, b});
  }
  const Type type = common_type(a.type(), b.type());
  if (!type.is_number()) type_error("arithmetic takes numbers", type);
  if (op == Op::Mod && !type.is_integer()) type_error("a remainder takes integers", type);
  return call(op, type, {promote(a, type), promote(b, type)});
}

/// The type of a comparison of two values of that type.
Type truth_type(Type type) {
  return type.is_vector() ? Type{Type::Kind::Mask, type.bits, type.lanes} : kIndex;
}

Expr comparison(Op op, const Expr& a, const Expr& b) {
  const Type type = common_type(a.type(), b.type());
  return call(op, truth_type(type), {promote(a, type), promote(b, type)});
}

Expr logical(Op op, const Expr& a, const Expr& b) {
  if (a.type() != b.type() || a.type() != truth_type(a.type())) {
    type_error("logic takes two truth values or two masks", a.type(), b.type());
  }
  return call(op, a.type(), {a, b});
}

/// Returns `type`, which must be a vector of numbers.
Type checked_vector(Type type) {
  if (!type.is_vector() || !type.is_number()) type_error("the operand must be a vector", type);
  return type;
}

Expr reduce_lanes(Op op, const Expr& vector) {
  const Type type = checked_vector(vector.type());
  return call_overload(type, op, type.element(), {vector});
}

bool is_literal_number(const Expr& value) {
  const Expr& scalar = value->op == Op::Splat ? value->operands[0] : value;
  return scalar->op == Op::Real && !std::isnan(scalar->real);
}

/// A minimum or maximum of vectors that propagates NaN. If one side is a number, a single
/// instruction does that: `or_second`, which returns its second operand if either is NaN.
Expr extreme(Op general, Op or_second, const Expr& a, const Expr& b) {
  if (is_literal_number(a)) return lanewise(or_second, a, b);
  if (is_literal_number(b)) return lanewise(or_second, b, a);
  return lanewise(general, a, b);
}

std::optional<std::pair<std::int64_t, std::int64_t>> constants(const Expr& a, const Expr& b) {
  if (a->op != Op::Integer || b->op != Op::Integer) return std::nullopt;
  return std::pair{a->integer, b->integer};
}

}  // namespace

std::optional<std::int64_t> Expr::constant() const {
  if (node_->op == Op::Integer) return node_->integer;
  return std::nullopt;
}

bool Expr::same(const Expr& other) const {
  return node_ == other.node_ ||
         (node_->op == other->op && node_->type == other->type &&
          node_->integer == other->integer && node_->real == other->real &&
          node_->name == other->name && node_->overload == other->overload &&
          std::ranges::equal(node_->operands, other->operands, &Expr::same));
}

Expr real(double value) { return Expr{Expr::Node{Op::Real, kFloat32, {}, 0, value}}; }

Expr variable(std::string name, Type type) {
  return Expr{Expr::Node{Op::Variable, type, {}, 0, 0, std::move(name)}};
}

Expr open_size(std::int64_t slot, std::int64_t fixed) {
  return slot < 0 ? Expr{fixed} : variable("size" + std::to_string(slot), kIndex);
}

Expr call(Op op, Type type, std::vector<Expr> operands) {
  return Expr{Expr::Node{op, type, std::move(operands)}};
}

Expr call(const Intrinsic& function, Type type, std::vector<Expr> operands) {
  return Expr{Expr::Node{.op = Op::Named,
                         .type = type,
                         .operands = std::move(operands),
                         .name = std::string{function.name},
                         .definition = function.definition}};
}

Expr call_overload(Type overload, Op op, Type type, std::vector<Expr> operands) {
  return Expr{Expr::Node{
      .op = op, .type = type, .operands = std::move(operands), .overload = overload.element()}};
}

Expr cast(Type type, const Expr& value) {
  const Type from = value.type();
  if (from == type) return value;
  const auto is_scalar = [](Type one) { return one.is_number() && !one.is_vector(); };
  const auto is_address = [](Type one) { return one.is_pointer || one == kIndex; };
  if (!(is_scalar(from) && is_scalar(type)) && !(is_address(from) && is_address(type))) {
    type_error("a cast takes two scalars or two addresses", from, type);
  }
  if (type == kFloat32 && value->op == Op::Integer)
    return real(static_cast<double>(value->integer));
  return call(Op::Cast, type, {value});
}

Expr broadcast(const Expr& value, std::int64_t lanes) {
  const Type type = value.type();
  if (!type.is_number() || type.is_vector()) type_error("only a scalar can be broadcast", type);
  return call_overload(type, Op::Splat, type.with_lanes(lanes), {value});
}

Expr promote(const Expr& value, Type type) {
  if (common_type(value.type(), type) != type) {
    type_error("the value must convert implicitly to its target's type", value.type(), type);
  }
  // C converts scalars by itself.
  if (value.type().lanes == type.lanes) return value;
  return broadcast(cast(type.element(), value), type.lanes);
}

Expr operator+(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return known->first + known->second;
  if (b.is(0)) return a;
  if (a->op == Op::Integer) return b + a;
  // Move constants to the right, where they fold into one displacement.
  if (!a.type().is_vector() && !b.type().is_vector()) {
    if (a->op == Op::Add && a->operands[1].constant()) {
      return b.constant() ? a->operands[0] + (a->operands[1] + b)
                          : (a->operands[0] + b) + a->operands[1];
    }
    if (b->op == Op::Add && b->operands[1].constant()) return (a + b->operands[0]) + b->operands[1];
  }
  return arithmetic(Op::Add, a, b);
}

Expr operator-(const Expr& a, const Expr& b) {
  if (b->op == Op::Integer) return a + (-b->integer);
  return arithmetic(Op::Sub, a, b);
}

Expr operator*(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return known->first * known->second;
  if (a->op == Op::Integer) return b * a;
  if (b.is(1)) return a;
  if (a.type() == kIndex && b.constant()) {
    if (b.is(0)) return 0;
    if (a->op == Op::Add && a->operands[1].constant()) {
      return a->operands[0] * b + a->operands[1] * b;
    }
    if (a->op == Op::Mul && a->operands[1].constant()) return a->operands[0] * (a->operands[1] * b);
  }
  return arithmetic(Op::Mul, a, b);
}

Expr operator/(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return known->first / known->second;
  return b.is(1) ? a : arithmetic(Op::Div, a, b);
}

Expr operator%(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return known->first % known->second;
  return b.is(1) ? Expr{0} : arithmetic(Op::Mod, a, b);
}

Expr less(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return known->first < known->second;
  return comparison(Op::Less, a, b);
}

Expr less_equal(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return known->first <= known->second;
  return comparison(Op::LessEqual, a, b);
}

Expr equal(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return known->first == known->second;
  return comparison(Op::Equal, a, b);
}

Expr both(const Expr& a, const Expr& b) {
  if (a.constant()) return a.is(0) ? a : b;
  if (b.constant()) return b.is(0) ? b : a;
  return logical(Op::And, a, b);
}

Expr either(const Expr& a, const Expr& b) {
  if (a.constant()) return a.is(0) ? b : a;
  if (b.constant()) return b.is(0) ? a : b;
  return logical(Op::Or, a, b);
}

Expr inside(const Expr& index, const Expr& extent) {
  return both(less_equal(0, index), less(index, extent));
}

Expr select(const Expr& condition, const Expr& yes, const Expr& no) {
  if (condition.constant()) return condition.is(0) ? no : yes;
  const Type type = common_type(yes.type(), no.type());
  if (condition.type().kind == Type::Kind::Mask) {
    const Type blended = type.is_vector() ? type : type.with_lanes(condition.type().lanes);
    if (condition.type() != truth_type(blended)) {
      type_error("a mask must have the shape of what it selects", condition.type(), blended);
    }
    return call_overload(blended, Op::Blend, blended,
                         {condition, promote(yes, blended), promote(no, blended)});
  }
  if (condition.type() != kIndex) type_error("a condition must be a truth value", condition.type());
  if (const auto known = constants(yes, no); known && known->first == known->second) return yes;
  return call(Op::Select, type, {condition, promote(yes, type), promote(no, type)});
}

Expr min(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return std::min(known->first, known->second);
  if (a.type() == kIndex && b.type() == kIndex) return call(Op::MinIndex, kIndex, {a, b});
  return extreme(Op::Min, Op::MinOrSecond, a, b);
}

Expr max(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return std::max(known->first, known->second);
  if (a.type() == kIndex && b.type() == kIndex) return call(Op::MaxIndex, kIndex, {a, b});
  return extreme(Op::Max, Op::MaxOrSecond, a, b);
}

Expr element(const Expr& pointer, const Expr& index) {
  const Type type = pointer.type();
  if (!type.is_pointer) type_error("only a pointer has elements", type);
  if (is_half(type)) return call_overload(type, Op::HalfElement, kFloat32, {pointer, index});
  return call(Op::Element, type.element().is_integer() ? kIndex : type.element(), {pointer, index});
}

Expr lanewise(Op op, const Expr& vector) {
  const Type type = checked_vector(vector.type());
  return call_overload(type, op, type, {vector});
}

Expr lanewise(Op op, const Expr& a, const Expr& b) {
  const Type type = checked_vector(common_type(a.type(), b.type()));
  return call_overload(type, op, type, {promote(a, type), promote(b, type)});
}

Expr any_lane(const Expr& mask) {
  if (mask.type().kind != Type::Kind::Mask) type_error("the operand must be a mask", mask.type());
  return call(Op::AnyLane, kIndex, {mask});
}

Expr first_lane(const Expr& vector) { return reduce_lanes(Op::FirstLane, vector); }

Expr sum_lanes(const Expr& vector) { return reduce_lanes(Op::SumLanes, vector); }

Expr max_lanes(const Expr& vector) { return reduce_lanes(Op::MaxLanes, vector); }

}  // namespace aoe::compiler::ir
