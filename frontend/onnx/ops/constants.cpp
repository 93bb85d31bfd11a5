// Operators that make tensors from attributes and shapes.
#include <algorithm>
#include <cmath>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/ops/shape_arithmetic.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

TensorOrSequence constant_value(NodeContext& op) {
  ModelBuilder& b = op.builder;
  if (op.has("value_int")) return {b.integers({op.integer("value_int")}, Dims{})};
  if (op.has("value_ints")) return {b.integers(op.integers("value_ints"))};
  if (op.has("value_float")) return {b.floats({op.real("value_float")}, Dims{})};
  if (op.has("value_floats")) return {b.floats(op.reals("value_floats"))};
  require(!op.has("value_string") && !op.has("value_strings"), "the type string is not supported");
  return held_constant_of(b, op.tensor(op.has("sparse_value") ? "sparse_value" : "value"));
}

void constant_of_shape(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId value = op.has("value") ? constant_of(b, op.tensor("value")) : b.number(0);
  const auto type = graph::contiguous(op.known_integers(0), b.dtype(value));
  b.set_float64_mode(b.is_float64(value));
  op.output(op.graph.add(Opcode::Copy, {b.reshape(value, {})}, {}, {type}).front());
}

void shape_of_input(NodeContext& op) {
  const Dims shape = op.builder.shape(op.input(0));
  op.output(op.builder.integers(
      shape_part(shape, op.integer("start", 0), op.integer("end", std::ssize(shape)))));
}

double range_steps(NodeContext& op) {
  if (!graph::is_float(op.builder.dtype(op.input(0)))) {
    return integer_range_steps(op.known_integer(0), op.known_integer(1), op.known_integer(2));
  }
  const auto number = [&](std::size_t index) { return op.known_reals(index).front(); };
  const double steps = (number(1) - number(0)) / number(2);
  return op.builder.is_float64(op.input(0)) ? steps : static_cast<float>(steps);
}

void range(NodeContext& op) {
  ModelBuilder& b = op.builder;
  op.has("stash_type");  // Ignored: 16-bit floats are always computed in float32.
  for (std::size_t index = 0; index < 3; ++index) {
    require(b.elements(op.known(index)) == 1, "its inputs must be single numbers");
  }
  const DType dtype = b.dtype(op.input(0));
  const ValueId index = b.positions(range_length(range_steps(op)), 0, 1);
  const ValueId moved = b.map(Opcode::Mul, {index, b.reshape(op.input(2), {})}, dtype);
  op.output(b.map(Opcode::Add, {moved, b.reshape(op.input(0), {})}));
}

/// Compares `column - row` with `k`, for each element of the matrix in the last two axes of
/// `shape`.
ValueId diagonal_mask(ModelBuilder& b, Opcode comparison, const Dims& shape, ValueId k,
                      bool prefer_float) {
  const std::size_t rank = shape.size();
  const auto [row, column] = b.mask_positions(shape[rank - 2], shape[rank - 1], rank, prefer_float);
  const ValueId above = b.map(Opcode::Sub, {column, row});
  return b.map(comparison, {above, k},
               graph::is_float(b.dtype(above)) ? DType::Float32 : DType::Bool);
}

void eye_like(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const Dims shape = b.shape(op.input(0));
  require(shape.size() == 2, "its input must be a matrix");
  const ElementType type = op.integer("dtype", element_type_of(b, op.input(0)));
  const DType dtype = supported_dtype(type);
  const ValueId k = b.integers({op.integer("k", 0)}, Dims{});
  const ValueId ones =
      diagonal_mask(b, Opcode::Eq, shape, k, graph::is_float(dtype) && type != kDouble);
  b.set_float64_mode(type == kDouble);
  op.output(b.cast(ones, dtype));
}

void trilu(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.input(0);
  require(b.rank(x) >= 2, "its input must have at least 2 axes");
  const ValueId k = op.has(1) ? b.reshape(op.input(1), {}) : b.number(0);
  const bool prefer_float = graph::is_float(b.dtype(x)) && !b.is_float64(x);
  const ValueId kept = diagonal_mask(b, op.flag("upper", true) ? Opcode::Ge : Opcode::Le,
                                     b.shape(x), k, prefer_float);
  op.output(b.map(Opcode::Where, {kept, x, b.number(0)}, b.dtype(x)));
}

/// The result's shape depends on the input's values, so the input must be a constant.
void non_zero(NodeContext& op) {
  const Dims shape = op.builder.shape(op.input(0));
  check_axis_table(op.builder.elements(op.known(0)), "its input has too many elements");
  const std::vector<double> values = op.known_reals(0);
  Dims coordinates;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t stride = product(shape, axis + 1);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      if (values[i] != 0) coordinates.push_back(i / stride % shape[axis]);
    }
  }
  const std::int64_t found = std::ssize(values) - std::ranges::count(values, 0.0);
  op.output(op.builder.integers(std::move(coordinates), Dims{std::ssize(shape), found}));
}

}  // namespace

void add_constant_rules(Rules& rules) {
  rules["Constant"] = {[](NodeContext& op) { op.output(constant_value(op)); }, FloatInputs::Raw};
  rules["ConstantOfShape"] = {constant_of_shape, FloatInputs::Raw};
  rules["EyeLike"] = {eye_like, FloatInputs::Raw};
  rules["NonZero"] = {non_zero};
  rules["Range"] = {range};
  rules["Shape"] = {shape_of_input, FloatInputs::Raw, HeldIntegers::Read};
  rules["Size"] = {[](NodeContext& op) {
                     op.output(op.builder.integers({op.builder.elements(op.input(0))}, Dims{}));
                   },
                   FloatInputs::Raw};
  rules["Trilu"] = {trilu, FloatInputs::Moved};
}

}  // namespace aoe::onnx
