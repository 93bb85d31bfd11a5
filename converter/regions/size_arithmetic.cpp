#include "converter/regions/size_arithmetic.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <stdexcept>

#include "frontend/decompositions/axes.h"

namespace aoe::regions {
namespace {

using Element = std::optional<Extent>;

std::optional<FollowedSizes> followed_input(const NodeDef& node, std::size_t index,
                                            const Values& values, const SizeSolver& sizes) {
  const Facts* facts = values.input(node, index);
  if (facts == nullptr || (facts->type != kInt64 && facts->type != kInt32 && facts->type != kBool))
    return std::nullopt;
  const std::optional<Dims> shape = fixed_shape(facts->shape);
  const std::int64_t count = shape ? graph::contiguous(*shape).elements() : 0;
  if (!shape || count > kMostFollowedElements) return std::nullopt;
  FollowedSizes input{facts->type, *shape, facts->elements.value_or(PartialExtents(count))};
  for (Element& element : input.elements) {
    if (element) element = sizes.resolve(*element);
  }
  return input;
}

/// Runs an operator that moves elements on their positions in `table`, and looks those up.
FollowedSizes moved(const NodeDef& node, const std::vector<host::Value>& operands,
                    onnx::ElementType type, const PartialExtents& table) {
  std::vector<const host::Value*> inputs;
  inputs.reserve(operands.size());
  for (const host::Value& operand : operands) inputs.push_back(operand.data ? &operand : nullptr);
  std::vector<host::Value> outputs(1);
  host::make_operator(node)(inputs, outputs, {});
  FollowedSizes result{type, outputs[0].shape};
  for (const std::int64_t position : outputs[0].as<std::int64_t>())
    result.elements.push_back(table.at(position));
  return result;
}

host::Value positions_in(const FollowedSizes& input, PartialExtents& table) {
  Dims positions(input.elements.size());
  std::iota(positions.begin(), positions.end(), std::ssize(table));
  table.insert(table.end(), input.elements.begin(), input.elements.end());
  return integer_tensor(kInt64, input.shape, positions);
}

std::optional<FollowedSizes> follow_movement(const NodeDef& node, Values& values,
                                             const SizeSolver& sizes) {
  std::vector<host::Value> operands(node.inputs.size());
  PartialExtents table;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i == 0 || op_of(node) == "Concat") {
      const std::optional<FollowedSizes> input = followed_input(node, i, values, sizes);
      if (!input) return std::nullopt;
      operands[i] = positions_in(*input, table);
    } else if (const Facts* other = values.input(node, i)) {
      const std::optional<Dims> numbers = fixed_shape(other->known_elements());
      const auto large = [](std::int64_t size) { return size > kMostFollowedElements; };
      if (!numbers || (op_of(node) == "Expand" && std::ranges::any_of(*numbers, large)))
        return std::nullopt;
      operands[i] = values.contents(node.inputs[i]);
    }
  }
  if (std::ranges::all_of(table, [](const Element& one) { return !one; })) return std::nullopt;
  return moved(node, operands, values[node.inputs[0]].type, table);
}

Element is_less(const Extent& a, const Extent& b, const SizeSolver& sizes) {
  if (sizes.is_nonnegative(b - a - 1)) return 1;
  return sizes.is_nonnegative(a - b) ? Element(0) : std::nullopt;
}

Element quotient(const Extent& a, const Extent& b, const SizeSolver& sizes) {
  // Division truncates, which is the floor only for what is not negative.
  if (b.constant() > 0 && sizes.is_nonnegative(a)) return floor_divide(a, b.constant().value_or(1));
  return exact_divide(a, b);
}

Element compared(const std::string& op, const Extent& a, const Extent& b, const SizeSolver& sizes) {
  Element less = is_less(a, b, sizes);
  Element greater = is_less(b, a, sizes);
  const auto negated = [](const Element& truth) {
    return truth ? Element(1 - *truth) : std::nullopt;
  };
  if (op == "Less") return less;
  if (op == "Greater") return greater;
  if (op == "GreaterOrEqual") return negated(less);
  if (op == "LessOrEqual") return negated(greater);
  if (op == "Equal" && a == b) return 1;
  if (op == "Equal") return less == Extent(1) || greater == Extent(1) ? Element(0) : std::nullopt;
  if (less == Extent(0)) return op == "Max" ? a : b;
  if (greater == Extent(0)) return op == "Max" ? b : a;
  return std::nullopt;
}

Element combined(const std::string& op, const PartialExtents& operands, const SizeSolver& sizes) {
  const Element& a = operands.front();
  const Element& b = operands.back();
  if (op == "Where") return a && a->constant() ? operands[a == Extent(0) ? 2 : 1] : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (op == "Neg") return *a * -1;
  if (op == "Not") return 1 - *a;
  if (op == "Add") return *a + *b;
  if (op == "Sub") return *a - *b;
  if (op == "Mul") return *a * *b;
  if (op == "Div") return quotient(*a, *b, sizes);
  if (op != "Mod") return compared(op, *a, *b, sizes);
  const Element whole = quotient(*a, *b, sizes);
  return whole ? Element(*a - *whole * *b) : std::nullopt;
}

std::optional<FollowedSizes> follow_arithmetic(const NodeDef& node, const Values& values,
                                               const SizeSolver& sizes) {
  const std::string op = op_of(node);
  const std::size_t arity = op == "Where" ? 3 : 1 + std::size_t{op != "Neg" && op != "Not"};
  if (node.inputs.size() != arity) return std::nullopt;
  std::vector<FollowedSizes> inputs;
  Dims shape;
  for (std::size_t i = 0; i < arity; ++i) {
    std::optional<FollowedSizes> input = followed_input(node, i, values, sizes);
    if (!input) return std::nullopt;
    shape = frontend::broadcast_shapes(shape, inputs.emplace_back(std::move(*input)).shape);
  }
  const NodeDef expand{{"", "Expand", ""}, "", {"x", "shape"}, {"y"}, {}, node.opset};
  for (FollowedSizes& input : inputs) {
    if (input.shape == shape) continue;
    PartialExtents table;
    const host::Value positions = positions_in(input, table);
    input = moved(expand, {positions, integer_tensor(kInt64, {std::ssize(shape)}, shape)},
                  input.type, table);
  }
  const bool compares = op == "Equal" || op.starts_with("Less") || op.starts_with("Greater");
  FollowedSizes result{compares ? kBool : inputs.back().type, shape};
  for (std::size_t i = 0; i < inputs[0].elements.size(); ++i) {
    PartialExtents operands;
    for (const FollowedSizes& input : inputs) operands.push_back(input.elements[i]);
    result.elements.push_back(combined(op, operands, sizes));
  }
  return result;
}

std::optional<FollowedSizes> follow_shape(const NodeDef& node, const Extents& shape) {
  if (op_of(node) == "Size") return FollowedSizes{kInt64, {}, {product_of(shape)}};
  const std::int64_t rank = std::ssize(shape);
  const auto place = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t first = place(integer_or(node, "start", 0));
  const std::int64_t last = std::max(first, place(integer_or(node, "end", rank)));
  return FollowedSizes{kInt64, {last - first}, {shape.begin() + first, shape.begin() + last}};
}

std::optional<FollowedSizes> follow(const NodeDef& node, Values& values, const SizeSolver& sizes) {
  static const std::set<std::string> movements{"Concat",    "Expand",   "Flatten", "Gather",
                                               "Identity",  "Reshape",  "Slice",   "Squeeze",
                                               "Transpose", "Unsqueeze"};
  static const std::set<std::string> arithmetic{
      "Add",  "Div",         "Equal", "Greater", "GreaterOrEqual",
      "Less", "LessOrEqual", "Max",   "Min",     "Mod",
      "Mul",  "Neg",         "Not",   "Sub",     "Where"};
  const std::string op = op_of(node);
  const Facts* first = values.input(node, 0);
  if (first == nullptr || !first->shape || node.outputs.size() != 1) return std::nullopt;
  if (op == "Shape" || op == "Size") return follow_shape(node, sizes.resolve(*first->shape));
  if (movements.contains(op)) return follow_movement(node, values, sizes);
  if (arithmetic.contains(op)) return follow_arithmetic(node, values, sizes);
  const std::optional<Extents> all = first->known_elements();
  if (op == "ReduceProd" && all && first->shape->size() == 1 &&
      integer_or(node, "noop_with_empty_axes", 0) == 0) {
    return FollowedSizes{
        first->type, Dims(integer_or(node, "keepdims", 1) != 0 ? 1 : 0, 1), {product_of(*all)}};
  }
  const onnx::ElementType to = op == "Cast" ? integer_or(node, "to", 0) : 0;
  std::optional<FollowedSizes> input = followed_input(node, 0, values, sizes);
  if (!input || (to != kInt64 && to != kInt32 && to != input->type)) return std::nullopt;
  input->type = to;
  return input;
}

}  // namespace

std::optional<FollowedSizes> follow_sizes(const NodeDef& node, Values& values,
                                          const SizeSolver& sizes) {
  try {
    std::optional<FollowedSizes> result = follow(node, values, sizes);
    if (result && std::ssize(result->elements) <= kMostFollowedElements) return result;
  } catch (const std::invalid_argument&) {
    return std::nullopt;  // The node's rule, or its host operator, reports the cause.
  }
  return std::nullopt;
}

}  // namespace aoe::regions
