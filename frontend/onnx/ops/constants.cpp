// Operators that make tensors from attributes and shapes.
#include <algorithm>
#include <cmath>

#include "frontend/onnx/ops/layout.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

ValueId constant_value(Op& op) {
  Draft& d = op.draft;
  if (op.has("value_int")) return d.integers({op.integer("value_int")}, Dims{});
  if (op.has("value_ints")) return d.integers(op.integers("value_ints"));
  if (op.has("value_float")) return d.floats({op.real("value_float")}, Dims{});
  if (op.has("value_floats")) return d.floats(op.reals("value_floats"));
  require(!op.has("sparse_value"), "sparse tensors are not supported");
  require(!op.has("value_string") && !op.has("value_strings"), "the type string is not supported");
  return constant_of(d, op.tensor("value"));
}

void constant_of_shape(Op& op) {
  Draft& d = op.draft;
  const ValueId value = op.has("value") ? constant_of(d, op.tensor("value")) : d.number(0);
  const auto type = graph::contiguous(op.known_integers(0), d.dtype(value));
  d.set_float64_mode(d.is_float64(value));
  op.output(op.graph.add(Opcode::Copy, {d.reshape(value, {})}, {}, {type}).front());
}

void shape_of_input(Op& op) {
  const Dims shape = op.draft.shape(op.input(0));
  const std::int64_t rank = std::ssize(shape);
  const auto place = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t first = place(op.integer("start", 0));
  const std::int64_t last = std::max(first, place(op.integer("end", rank)));
  op.output(op.draft.integers({shape.begin() + first, shape.begin() + last}));
}

/// The number of elements, if that is below 2^53.
double integer_range_steps(std::int64_t start, std::int64_t limit, std::int64_t delta) {
  require(delta != 0, "its delta is 0");
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  // Unsigned, as the distance may not fit in an int64.
  const auto distance = [](std::int64_t a, std::int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  const std::uint64_t steps = (distance(start, limit) - 1) / distance(0, delta) + 1;
  return static_cast<double>(steps);
}

double range_steps(Op& op) {
  if (!graph::is_float(op.draft.dtype(op.input(0)))) {
    return integer_range_steps(op.known_integer(0), op.known_integer(1), op.known_integer(2));
  }
  const auto number = [&](std::size_t index) { return op.known_reals(index).front(); };
  const double steps = (number(1) - number(0)) / number(2);
  return op.draft.is_float64(op.input(0)) ? steps : static_cast<float>(steps);
}

void range(Op& op) {
  Draft& d = op.draft;
  require(op.integer("stash_type", kFloat) == kFloat, "its stash_type must be float32");
  for (std::size_t index = 0; index < 3; ++index) {
    require(d.elements(op.known(index)) == 1, "its inputs must be single numbers");
  }
  const DType dtype = d.dtype(op.input(0));
  const double steps = range_steps(op);
  require(std::isfinite(steps) && steps <= graph::kMaxElements,
          "it has too many elements: the limit is 2^40");
  const ValueId index =
      d.positions(static_cast<std::int64_t>(std::ceil(std::max(steps, 0.0))), 0, 1);
  const ValueId moved = d.map(Opcode::Mul, {index, d.reshape(op.input(2), {})}, dtype);
  op.output(d.map(Opcode::Add, {moved, d.reshape(op.input(0), {})}));
}

/// Compares `k` with how far each place of a matrix lies above the diagonal. The matrix is the last
/// two axes of `shape`.
ValueId diagonal_mask(Draft& d, Opcode comparison, const Dims& shape, ValueId k,
                      bool among_floats) {
  const std::size_t rank = shape.size();
  const auto [row, column] =
      mask_positions(d, shape[rank - 2], shape[rank - 1], rank, among_floats);
  const ValueId above = d.map(Opcode::Sub, {column, row});
  return d.map(comparison, {above, k},
               graph::is_float(d.dtype(above)) ? DType::Float32 : DType::Bool);
}

void eye_like(Op& op) {
  Draft& d = op.draft;
  const Dims shape = d.shape(op.input(0));
  require(shape.size() == 2, "its input must be a matrix");
  const ElementType type = op.integer("dtype", element_type_of(d, op.input(0)));
  const DType dtype = supported_dtype(type);
  const ValueId k = d.integers({op.integer("k", 0)}, Dims{});
  const ValueId ones =
      diagonal_mask(d, Opcode::Eq, shape, k, graph::is_float(dtype) && type != kDouble);
  d.set_float64_mode(type == kDouble);
  op.output(d.cast(ones, dtype));
}

void trilu(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.input(0);
  require(d.rank(x) >= 2, "its input must have at least 2 axes");
  const ValueId k = op.has(1) ? d.reshape(op.input(1), {}) : d.number(0);
  const bool among_floats = graph::is_float(d.dtype(x)) && !d.is_float64(x);
  const ValueId kept = diagonal_mask(d, op.flag("upper", true) ? Opcode::Ge : Opcode::Le,
                                     d.shape(x), k, among_floats);
  op.output(d.map(Opcode::Where, {kept, x, d.number(0)}, d.dtype(x)));
}

/// The shape of its result depends on the values, so they must be known.
void non_zero(Op& op) {
  const Dims shape = op.draft.shape(op.input(0));
  require(op.draft.elements(op.known(0)) <= kMaxFoldedIntegers, "its input has too many elements");
  const std::vector<double> values = op.known_reals(0);
  Dims places;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t stride = product(shape, axis + 1);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      if (values[i] != 0) places.push_back(i / stride % shape[axis]);
    }
  }
  const std::int64_t found = std::ssize(values) - std::ranges::count(values, 0.0);
  op.output(op.draft.integers(std::move(places), Dims{std::ssize(shape), found}));
}

}  // namespace

void add_constant_rules(Rules& rules) {
  rules["Constant"] = {[](Op& op) { op.output(constant_value(op)); }, Floats::Inspected};
  rules["ConstantOfShape"] = {constant_of_shape, Floats::Inspected};
  rules["EyeLike"] = {eye_like, Floats::Inspected};
  rules["NonZero"] = {non_zero};
  rules["Range"] = {range};
  rules["Shape"] = {shape_of_input, Floats::Inspected};
  rules["Size"] = {
      [](Op& op) { op.output(op.draft.integers({op.draft.elements(op.input(0))}, Dims{})); },
      Floats::Inspected};
  rules["Trilu"] = {trilu, Floats::Moved};
}

}  // namespace aoe::onnx
