#include "graph/analysis/integers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

namespace aoe::graph {
namespace {

constexpr double kInt64End = 0x1p63;

bool is_integral(double value) {
  return std::abs(value) <= kInt64End && value == std::trunc(value);
}
bool is_wide_integer(DType dtype) { return dtype == DType::Int64 || dtype == DType::Int32; }

bool has_integer_division_or_power(const Formula& formula, const std::vector<bool>& integers) {
  const Primitive kind = formula.primitive;
  if (kind == Primitive::Div || kind == Primitive::Fmod || kind == Primitive::Pow) {
    if (is_integer(formula, integers)) return true;
  }
  return std::ranges::any_of(formula.operands, [&](const Formula& part) {
    return has_integer_division_or_power(part, integers);
  });
}

}  // namespace

std::vector<bool> integer_operands(const Graph& graph, const Node& node) {
  std::vector<bool> integers(node.inputs.size());
  if (is_float(graph.type(node.outputs[0]).dtype)) return integers;
  for (std::size_t i = 0; i < integers.size(); ++i) {
    const ValueId id = node.inputs[i];
    integers[i] =
        !is_float(graph.type(id).dtype) || is_integral(constant_value(graph, id).value_or(0.5));
  }
  return integers;
}

bool is_integer(const Formula& formula, const std::vector<bool>& integer_operands) {
  const auto integer = [&](const Formula& part) { return is_integer(part, integer_operands); };
  switch (formula.primitive) {
    case Primitive::Operand:
      return integer_operands[static_cast<std::size_t>(formula.number)];
    case Primitive::Number:
      return is_integral(formula.number);
    case Primitive::Less:
    case Primitive::LessEqual:
    case Primitive::Equal:
      return true;
    case Primitive::Select:
      return integer(formula.operands[1]) && integer(formula.operands[2]);
    case Primitive::Sqrt:
    case Primitive::Exp:
    case Primitive::Log:
    case Primitive::Erf:
    case Primitive::Tanh:
    case Primitive::Sin:
    case Primitive::Cos:
      return false;
    default:
      return std::ranges::all_of(formula.operands, integer);
  }
}

bool needs_int64(const Graph& graph, const Node& node) {
  // The product of a byte and a number up to this is exact in float32.
  constexpr double kMaxExactFactor = 0x1p15;
  const OpKind kind = kind_of(node);
  if (kind != OpKind::Pointwise && kind != OpKind::Reduction) return false;
  const DType result = graph.type(node.outputs[0]).dtype;
  if (is_float(result)) return false;
  if (is_wide_integer(result) || node.op == Opcode::Sum) return true;
  for (const ValueId id : node.inputs) {
    if (is_wide_integer(graph.type(id).dtype)) return true;
    if (result != DType::Bool &&
        std::abs(constant_value(graph, id).value_or(0)) > kMaxExactFactor) {
      return true;
    }
  }
  const std::optional<Formula>& formula = operator_of(node.op).formula;
  return formula && has_integer_division_or_power(*formula, integer_operands(graph, node));
}

bool is_integer_chain(const Subgraph& chain) {
  return std::ranges::any_of(chain.nodes,
                             [&](const Node& node) { return needs_int64(chain, node); }) ||
         std::ranges::any_of(chain.outputs,
                             [&](ValueId id) { return is_wide_integer(chain.type(id).dtype); });
}

std::int64_t truncate_to_int64(double value) {
  if (value >= kInt64End) return std::numeric_limits<std::int64_t>::max();
  return std::isnan(value) ? 0 : static_cast<std::int64_t>(std::max(value, -kInt64End));
}

std::int64_t wrap_to_dtype(std::int64_t value, DType dtype) {
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  if (dtype == DType::Int32) return static_cast<std::int32_t>(value);
  if (dtype == DType::Int8) return static_cast<std::int8_t>(value);
  return dtype == DType::Uint8 ? static_cast<std::uint8_t>(value) : value;
}

}  // namespace aoe::graph
