#include "graph/reference/constant_folding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "graph/analysis/integers.h"
#include "graph/reference/array.h"

namespace aoe::graph {
namespace {

exact::Array read_elements(const TensorType& type, ConstantData elements) {
  if (!elements.float64) return exact::read(contiguous(type.shape, type.dtype), elements.data);
  const auto* first = reinterpret_cast<const double*>(elements.data);
  return {type.shape, {first, first + type.elements()}};
}

/// Unlike the reference, which imitates float32 kernels, this compares and rounds in float64.
double formula_value(const Formula& formula, std::span<const double> operands) {
  if (formula.primitive == Primitive::Number) return formula.number;
  if (formula.primitive == Primitive::Operand) {
    return operands[static_cast<std::size_t>(formula.number)];
  }
  std::array<double, 3> in{};
  for (std::size_t i = 0; i < formula.operands.size(); ++i) {
    in.at(i) = formula_value(formula.operands[i], operands);
  }
  const auto [a, b, c] = in;
  switch (formula.primitive) {
      // clang-format off
    case Primitive::Less:      return a < b ? 1 : 0;
    case Primitive::LessEqual: return a <= b ? 1 : 0;
    case Primitive::Equal:     return a == b ? 1 : 0;
    case Primitive::Floor:     return std::floor(a);
    case Primitive::Round:     return std::nearbyint(a);
    case Primitive::Fmod:      return std::fmod(a, b);
    default:                   return exact::apply(formula.primitive, a, b, c);
      // clang-format on
  }
}

exact::Array fold_reals(const Operator& row, const exact::Operands& operands, const Dims& shape) {
  // The table's formula for e^x - 1 is a series that is accurate only to float32 precision.
  const bool expm1 = row.opcode == Opcode::Expm1;
  const bool elu = row.opcode == Opcode::Elu;
  std::vector<exact::Walker> walkers;
  for (const exact::Array* operand : operands) {
    walkers.push_back(exact::Walker::broadcasting(operand->shape, shape));
  }
  exact::Array result = exact::zeros(shape);
  std::vector<double> in(operands.size());
  for (double& value : result.values) {
    for (std::size_t k = 0; k < in.size(); ++k) {
      walkers[k].walk(1, [&](std::int64_t, std::int64_t at) { in[k] = operands[k]->values[at]; });
    }
    if (expm1 || (elu && in[0] < 0)) {
      value = std::expm1(in[0]) * (elu ? in[1] : 1);
    } else {
      value = formula_value(row.formula.value(), in);
    }
  }
  return result;
}

/// Rounds to the neighbouring float32 whose last bit is 1. Rounding that to 16 bits gives the same
/// result as rounding `value` directly, whereas going through the nearest float32 can differ near a
/// tie.
double rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest) || (std::bit_cast<int>(nearest) & 1) != 0) {
    return nearest;
  }
  return std::nextafter(nearest, value > nearest ? INFINITY : -INFINITY);
}

exact::Array fold_to_array(const Graph& graph, const Node& node, const exact::Operands& in,
                           bool reads_float64, std::size_t output) {
  const TensorType& type = graph.type(node.outputs[0]);
  const Operator& row = operator_of(node.op);
  if (node.op == Opcode::Constant) return {{}, {node.real("value")}};
  if (node.op == Opcode::Quantize) return exact::quantize(graph, node, in);
  if (!row.formula) return std::move(exact::compute(graph, node, in).at(output));
  const std::vector<bool> integers = integer_operands(graph, node);
  if (!is_float(type.dtype) && (!reads_float64 || std::ranges::count(integers, false) == 0)) {
    return exact::integer_pointwise(row.formula.value(), in, integers, type);
  }
  exact::Array result = fold_reals(row, in, type.shape);
  for (double& value : result.values) {
    if (type.dtype == DType::Bool) value = value != 0 ? 1 : 0;
    if (reads_float64 && element_bytes(type.dtype) == 2) value = rounded_to_odd(value);
  }
  return result;
}

}  // namespace

std::vector<std::byte> fold_node(const Graph& graph, const Node& node,
                                 std::span<const ConstantData> operands, bool float64,
                                 std::size_t output) {
  const TensorType& result = graph.type(node.outputs[output]);
  std::vector<exact::Array> arrays(operands.size());
  exact::Operands in;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    exact::Array& array = arrays[i] = read_elements(graph.type(node.inputs[i]), operands[i]);
    in.push_back(&array);
    if (float64 || !is_float(result.dtype)) continue;
    // Convert int64 to float directly: going through a double would round twice.
    std::ranges::transform(array.integers, array.values.begin(),
                           [](std::int64_t value) { return static_cast<float>(value); });
  }
  const exact::Array array =
      fold_to_array(graph, node, in, std::ranges::any_of(operands, &ConstantData::float64), output);
  std::vector<std::byte> bytes(result.elements() * (float64 ? 8 : element_bytes(result.dtype)));
  if (float64) {
    std::memcpy(bytes.data(), array.values.data(), bytes.size());
  } else {
    exact::write(array, contiguous(result.shape, result.dtype), bytes.data());
  }
  return bytes;
}

std::vector<double> to_doubles(const TensorType& type, ConstantData elements) {
  return read_elements(type, elements).values;
}

}  // namespace aoe::graph
