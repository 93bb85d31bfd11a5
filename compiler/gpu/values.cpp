#include "compiler/gpu/values.h"

#include <algorithm>
#include <string>
#include <utility>

#include "graph/analysis/integers.h"

namespace aoe::compiler::gpu {
namespace {

using graph::DType;
using graph::Formula;
using graph::Primitive;

/// The prelude's function for a primitive is this name with `_f32` or `_i64`.
std::string primitive_name(Primitive primitive) {
  static const std::map<Primitive, std::string> names{
      {Primitive::Add, "add"},     {Primitive::Sub, "sub"},   {Primitive::Mul, "mul"},
      {Primitive::Div, "div"},     {Primitive::Max, "max"},   {Primitive::Min, "min"},
      {Primitive::Abs, "abs"},     {Primitive::Sqrt, "sqrt"}, {Primitive::Exp, "exp"},
      {Primitive::Log, "log"},     {Primitive::Erf, "erf"},   {Primitive::Tanh, "tanh"},
      {Primitive::Sin, "sin"},     {Primitive::Cos, "cos"},   {Primitive::Floor, "floor"},
      {Primitive::Round, "round"}, {Primitive::Pow, "pow"},   {Primitive::Fmod, "fmod"}};
  return names.at(primitive);
}

Expr nonzero(const Expr& value) {
  return negation(ir::equal(value, value.type() == ir::kFloat32 ? ir::real(0) : Expr{0}));
}

/// Emits each distinct part of one node's formula once.
class ScalarFormula {
 public:
  ScalarFormula(DeviceBuilder& code, const graph::Graph& graph, const graph::Node& node,
                std::span<const Expr> operands)
      : code_(code),
        operands_(operands),
        integers_(graph::integer_operands(graph, node)),
        floats_only_(graph::is_float(graph.type(node.outputs[0]).dtype)) {}

  Expr value(const Formula& formula) {
    if (formula.primitive == Primitive::Number) return typed(formula, ir::real(formula.number));
    if (formula.primitive == Primitive::Operand) {
      return typed(formula, operands_[static_cast<std::size_t>(formula.number)]);
    }
    const auto found =
        std::ranges::find_if(done_, [&](const auto& entry) { return *entry.first == formula; });
    if (found != done_.end()) return found->second;
    Expr result = code_.let("t", typed(formula, compute(formula)));
    done_.emplace_back(&formula, result);
    return result;
  }

 private:
  [[nodiscard]] bool integer(const Formula& formula) const {
    return !floats_only_ && graph::is_integer(formula, integers_);
  }
  [[nodiscard]] Expr typed(const Formula& formula, const Expr& number) const {
    return integer(formula) ? as_int64(number) : as_float(number);
  }

  /// A formula's operands: int64 if `integers` is set and all are integers, and otherwise floats.
  std::vector<Expr> arguments(const Formula& formula, bool integers) {
    std::vector<Expr> all;
    for (const Formula& part : formula.operands) {
      integers = integers && integer(part);
      all.push_back(value(part));
    }
    if (!integers) std::ranges::transform(all, all.begin(), as_float);
    return all;
  }

  Expr truth(const Formula& formula) {
    if (!analysis::is_comparison(formula)) return nonzero(value(formula));
    const std::vector<Expr> in = arguments(formula, true);
    if (formula.primitive == Primitive::Less) return ir::less(in[0], in[1]);
    return formula.primitive == Primitive::Equal ? ir::equal(in[0], in[1])
                                                 : ir::less_equal(in[0], in[1]);
  }

  Expr compute(const Formula& formula) {
    if (analysis::is_comparison(formula)) return truth(formula);
    if (formula.primitive == Primitive::Select) {
      const Expr test = truth(formula.operands[0]);
      const Expr yes = typed(formula, value(formula.operands[1]));
      return ir::select(test, yes, typed(formula, value(formula.operands[2])));
    }
    const bool integers = integer(formula);
    std::vector<Expr> in = arguments(formula, integers);
    if (integers) {
      if (formula.primitive == Primitive::Floor || formula.primitive == Primitive::Round) {
        return in[0];
      }
      return named(primitive_name(formula.primitive) + "_i64", ir::kInt64, std::move(in));
    }
    if (formula.primitive == Primitive::Add) return in[0] + in[1];
    if (formula.primitive == Primitive::Sub) return in[0] - in[1];
    if (formula.primitive == Primitive::Mul) return in[0] * in[1];
    if (formula.primitive == Primitive::Div) return in[0] / in[1];
    return named(primitive_name(formula.primitive) + "_f32", ir::kFloat32, std::move(in));
  }

  DeviceBuilder& code_;
  std::span<const Expr> operands_;
  std::vector<bool> integers_;
  bool floats_only_;
  std::vector<std::pair<const Formula*, Expr>> done_;
};

}  // namespace

Expr int64_literal(std::int64_t value) {
  return Expr{Expr::Node{ir::Op::Integer, ir::kInt64, {}, value}};
}

Expr as_float(const Expr& value) { return ir::cast(ir::kFloat32, value); }

Expr as_int64(const Expr& value) {
  if (value->op == ir::Op::Integer) return int64_literal(value->integer);
  if (value->op == ir::Op::Real) return int64_literal(graph::truncate_to_int64(value->real));
  if (value.type() == ir::kFloat32) return named("truncated", ir::kInt64, {value});
  return ir::cast(ir::kInt64, value);
}

Expr converted(const Expr& value, DType dtype) {
  const std::string name{graph::dtype_name(dtype)};
  if (dtype == DType::Float32) return as_float(value);
  if (dtype == DType::Int64) return as_int64(value);
  if (dtype == DType::Bool) return as_int64(nonzero(value));
  if (!graph::is_float(dtype)) return named("wrap_" + name, ir::kInt64, {as_int64(value)});
  return named("from_" + name, ir::kFloat32, {named("to_" + name, ir::kIndex, {as_float(value)})});
}

Expr is_nan(const Expr& value) {
  return value.type() == ir::kFloat32 ? negation(ir::equal(value, value)) : Expr{0};
}

Expr negation(const Expr& truth) {
  return truth.constant() ? Expr{truth.is(0)} : named("!", ir::kIndex, {truth});
}

Evaluator::Evaluator(DeviceBuilder& code, const graph::Graph& graph, Leaf leaf, Counter counter)
    : code_(code), graph_(graph), leaf_(std::move(leaf)), counter_(std::move(counter)) {}

Expr Evaluator::operator()(graph::ValueId id) {
  if (const auto found = known_.find(id); found != known_.end()) return found->second;
  const graph::Node* node = producer_of(graph_, id);
  std::optional<Expr> value = leaf_(id);
  if (!value) value = compute(*node);
  // Convert the value here only if another node reads it. An output is converted when it is stored.
  const auto reads = [&](const graph::Node& other) { return std::ranges::count(other.inputs, id); };
  if (node != nullptr && std::ranges::any_of(graph_.nodes, reads)) {
    value = converted(*value, graph_.type(id).dtype);
  }
  return known_[id] = code_.let("x", *value);
}

Expr Evaluator::compute(const graph::Node& node) {
  if (node.op == graph::Opcode::Constant) return ir::real(node.real("value"));
  std::vector<Expr> operands;
  operands.reserve(node.inputs.size());
  for (const graph::ValueId id : node.inputs) operands.push_back((*this)(id));
  if (node.op == graph::Opcode::Uniform) {
    return named("uniform_f32", ir::kFloat32, {operands[0], counter_(node.outputs[0])});
  }
  // A node that has no formula here is a reduction over axes of size 1, and so a copy.
  const std::optional<Formula>& formula = graph::operator_of(node.op).formula;
  return formula ? ScalarFormula{code_, graph_, node, operands}.value(*formula) : operands[0];
}

void StridedVector::load(DeviceBuilder& code, const Array& registers, const Expr& valid) const {
  if (whole) {
    code.move(registers, first, width, valid);
    return;
  }
  code.unrolled("v", width,
                [&](const Expr& v) { code.move(registers + v, first + v * step, 1, valid); });
}

void StridedVector::store(DeviceBuilder& code, const Array& registers) const {
  if (whole) {
    code.move(first, registers, width);
    return;
  }
  code.unrolled("v", width, [&](const Expr& v) { code.move(first + v * step, registers + v, 1); });
}

}  // namespace aoe::compiler::gpu
