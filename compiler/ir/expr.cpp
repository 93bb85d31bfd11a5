#include "compiler/ir/expr.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace aoe::kernels::ir {
namespace {

bool is_vector(const Expr& value) { return value.type() == Type::Vector; }

Expr arithmetic(Op op, const Expr& a, const Expr& b) {
  if (is_vector(a) || is_vector(b)) return call(op, Type::Vector, {splat(a), splat(b)});
  return call(op, b.type() == Type::Float ? Type::Float : a.type(), {a, b});
}

Expr comparison(Op op, const Expr& a, const Expr& b) {
  if (is_vector(a) || is_vector(b)) return call(op, Type::Mask, {splat(a), splat(b)});
  return call(op, Type::Index, {a, b});
}

bool is_number(const Expr& value) {
  const Expr& scalar = value->op == Op::Splat ? value->operands[0] : value;
  return scalar->op == Op::Real && !std::isnan(scalar->real);
}

/// Where one side cannot be NaN, the one-instruction form that passes its second operand will do.
Expr extreme(Op general, Op or_second, const Expr& a, const Expr& b) {
  if (is_number(a)) return call(or_second, Type::Vector, {splat(a), splat(b)});
  if (is_number(b)) return call(or_second, Type::Vector, {splat(b), splat(a)});
  return call(general, Type::Vector, {splat(a), splat(b)});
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
          node_->name == other->name &&
          std::ranges::equal(node_->operands, other->operands, &Expr::same));
}

Expr real(double value) { return Expr{Expr::Node{Op::Real, Type::Float, {}, 0, value}}; }

Expr variable(std::string name, Type type) {
  return Expr{Expr::Node{Op::Variable, type, {}, 0, 0, std::move(name)}};
}

Expr open_size(std::int64_t slot, std::int64_t fixed) {
  return slot < 0 ? Expr{fixed} : variable("size" + std::to_string(slot), Type::Index);
}

Expr call(Op op, Type type, std::vector<Expr> operands) {
  return Expr{Expr::Node{op, type, std::move(operands)}};
}

Expr call_for(Type pointer, Op op, Type type, std::vector<Expr> operands) {
  const Type variant = is_narrow(pointer) ? pointer : Type::Void;
  return Expr{Expr::Node{op, type, std::move(operands), static_cast<std::int64_t>(variant)}};
}

Expr cast(Type type, const Expr& value) {
  if (value.type() == type) return value;
  if (type == Type::Float && value->op == Op::Integer) {
    return real(static_cast<double>(value->integer));
  }
  return call(Op::Cast, type, {value});
}

Expr splat(const Expr& value) {
  return is_vector(value) ? value : call(Op::Splat, Type::Vector, {cast(Type::Float, value)});
}

Expr operator+(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return known->first + known->second;
  if (b.is(0)) return a;
  if (a->op == Op::Integer) return b + a;
  // Constants move to the right, where they meet and become one displacement.
  if (!is_vector(a) && !is_vector(b)) {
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
  if (a.type() == Type::Index && b.constant()) {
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
  return call(Op::And, a.type(), {a, b});
}

Expr either(const Expr& a, const Expr& b) {
  if (a.constant()) return a.is(0) ? b : a;
  if (b.constant()) return b.is(0) ? a : b;
  return call(Op::Or, a.type(), {a, b});
}

Expr inside(const Expr& index, const Expr& extent) {
  return both(less_equal(0, index), less(index, extent));
}

Expr select(const Expr& condition, const Expr& yes, const Expr& no) {
  if (condition.constant()) return condition.is(0) ? no : yes;
  if (condition.type() == Type::Mask) {
    return call(Op::Blend, Type::Vector, {condition, splat(yes), splat(no)});
  }
  if (is_vector(yes) || is_vector(no)) {
    return call(Op::Select, Type::Vector, {condition, splat(yes), splat(no)});
  }
  if (const auto known = constants(yes, no); known && known->first == known->second) return yes;
  return call(Op::Select, yes.type(), {condition, yes, no});
}

Expr min(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return std::min(known->first, known->second);
  if (a.type() == Type::Index) return call(Op::MinIndex, Type::Index, {a, b});
  return extreme(Op::Min, Op::MinOrSecond, a, b);
}

Expr max(const Expr& a, const Expr& b) {
  if (const auto known = constants(a, b)) return std::max(known->first, known->second);
  if (a.type() == Type::Index) return call(Op::MaxIndex, Type::Index, {a, b});
  return extreme(Op::Max, Op::MaxOrSecond, a, b);
}

Expr element(const Expr& pointer, const Expr& index) {
  if (is_half(pointer.type())) {
    return call_for(pointer.type(), Op::Element, Type::Float, {pointer, index});
  }
  const Type type = pointer.type() == Type::FloatPointer ? Type::Float : Type::Index;
  return call(Op::Element, type, {pointer, index});
}

Expr lanewise(Op op, const Expr& vector) { return call(op, Type::Vector, {splat(vector)}); }
Expr iota() { return call(Op::Iota, Type::Vector, {}); }
Expr sum_lanes(const Expr& vector) { return call(Op::SumLanes, Type::Float, {vector}); }
Expr max_lanes(const Expr& vector) { return call(Op::MaxLanes, Type::Float, {vector}); }

}  // namespace aoe::kernels::ir
