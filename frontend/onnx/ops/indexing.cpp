// Gathers and scatters.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "frontend/onnx/node_context.h"
#include "frontend/onnx/refuse.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

ValueId index_input(NodeContext& op, std::size_t index) {
  const DType dtype = op.builder.dtype(op.input(index));
  require(dtype == DType::Int64 || dtype == DType::Int32, "its indices must be int64 or int32");
  return op.input(index);
}

std::int64_t checked_index(std::int64_t index, std::int64_t size) {
  if (index < -size || index >= size) {
    require(false, fmt::format("index {} is outside an axis of size {}", index, size));
  }
  return index < 0 ? index + size : index;
}

/// Returns the indices, checked and not negative, if they are constant. Otherwise the kernel checks
/// them.
std::optional<Dims> known_indices(ModelBuilder& b, ValueId indices, std::int64_t size) {
  require(size > 0 || b.elements(indices) == 0, "it indexes an empty axis");
  if (!b.is_known(indices) || b.follows_open_sizes(indices)) return std::nullopt;
  Dims values = b.read_integers(indices);
  for (std::int64_t& index : values) index = checked_index(index, size);
  return values;
}

void gather(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const ValueId x = op.input(0);
  const ValueId indices = index_input(op, 1);
  Dims shape = b.shape(x);
  const std::int64_t axis = wrap_axis(op.integer("axis", 0), shape.size());
  const std::optional<Dims> known = known_indices(b, indices, shape[axis]);
  const ValueId y = known ? b.select(x, axis, *known)
                          : graph::take(op.graph, x, b.along(indices, axis, shape.size()), axis);
  const Dims taken = b.shape(indices);
  shape.insert(shape.erase(shape.begin() + axis), taken.begin(), taken.end());
  op.output(b.reshape(y, shape));
}

void gather_elements(NodeContext& op) {
  ModelBuilder& b = op.builder;
  ValueId x = op.input(0);
  const ValueId indices = index_input(op, 1);
  const Dims shape = b.shape(indices);
  require(b.rank(x) == shape.size(), "its data and indices differ in rank");
  const std::int64_t axis = wrap_axis(op.integer("axis", 0), shape.size());
  known_indices(b, indices, b.shape(x)[axis]);
  for (std::int64_t other = 0; other < std::ssize(shape); ++other) {
    if (other != axis) x = graph::slice(op.graph, x, other, 0, shape[other]);
  }
  op.output(graph::take(op.graph, x, indices, axis));
}

/// Turns each row of `tuples` into one row-major index into axes of these sizes. If any coordinate
/// is out of range, so is the result.
ValueId flat_indices(ModelBuilder& b, ValueId tuples, const Dims& sizes) {
  const std::size_t last = b.rank(tuples) - 1;
  ValueId flat = 0;
  ValueId invalid = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const ValueId given = graph::slice(b.graph, tuples, last, static_cast<std::int64_t>(i), 1);
    known_indices(b, given, sizes[i]);
    if (sizes.size() == 1) return given;
    const ValueId size = b.number(static_cast<double>(sizes[i]));
    const ValueId wrapped = b.map(Opcode::Add, {given, size}, DType::Int64);
    const ValueId index = b.map(
        Opcode::Where, {b.map(Opcode::Lt, {given, b.number(0)}), wrapped, given}, DType::Int64);
    const ValueId outside = b.map(Opcode::Maximum, {b.map(Opcode::Lt, {index, b.number(0)}),
                                                    b.map(Opcode::Ge, {index, size})});
    flat = i == 0 ? index : b.map(Opcode::Add, {b.map(Opcode::Mul, {flat, size}), index});
    invalid = i == 0 ? outside : b.map(Opcode::Maximum, {invalid, outside});
  }
  return b.map(Opcode::Where, {invalid, b.number(static_cast<double>(product(sizes))), flat});
}

void gather_nd(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const Dims shape = b.shape(op.input(0));
  const ValueId indices = index_input(op, 1);
  Dims result = b.shape(indices);
  const std::int64_t batch = op.integer("batch_dims", 0);
  require(batch >= 0 && batch < std::ssize(result) && result.back() > 0 &&
              batch + result.back() <= std::ssize(shape) &&
              std::equal(shape.begin(), shape.begin() + batch, result.begin()),
          "its indices do not fit its data");
  const std::int64_t end = batch + result.back();
  result.pop_back();
  const Dims sizes(shape.begin() + batch, shape.begin() + end);
  const std::int64_t batches = product(shape, 0, batch);
  const ValueId rows = b.reshape(op.input(0), {batches, product(sizes), product(shape, end)});
  const ValueId flat =
      b.reshape(flat_indices(b, indices, sizes), {batches, product(result, batch), 1});
  result.insert(result.end(), shape.begin() + end, shape.end());
  op.output(b.reshape(graph::take(op.graph, rows, flat, 1), result));
}

/// With constant targets, a scatter is a gather from the data's rows followed by the updates' rows.
void scatter_rows(NodeContext& op, std::int64_t rows, std::int64_t width, const Dims& targets) {
  ModelBuilder& b = op.builder;
  if (op.has("reduction") && op.text("reduction") != "none")
    leave_to_host("kernels cannot scatter with a reduction");
  check_axis_table(rows, "it scatters into too large a tensor");
  Dims sources = axis_range(0, rows);
  for (std::int64_t i = 0; i < std::ssize(targets); ++i) sources[targets[i]] = rows + i;
  const ValueId both = b.concat(
      {b.reshape(op.input(0), {rows, width}), b.reshape(op.input(2), {std::ssize(targets), width})},
      0);
  op.output(b.reshape(b.select(both, 0, sources), b.shape(op.input(0))));
}

void scatter_nd(NodeContext& op) {
  const Dims shape = op.builder.shape(op.input(0));
  const Dims tuples = op.builder.shape(index_input(op, 1));
  require(!tuples.empty() && tuples.back() > 0 && tuples.back() <= std::ssize(shape),
          "its indices do not fit its data");
  const std::int64_t depth = tuples.back();
  const Dims indices = op.known_integers(1);
  Dims targets(std::ssize(indices) / depth);
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    const std::int64_t size = shape[i % depth];
    targets[i / depth] = targets[i / depth] * size + checked_index(indices[i], size);
  }
  scatter_rows(op, product(shape, 0, depth), product(shape, depth), targets);
}

void scatter_elements(NodeContext& op) {
  const Dims shape = op.builder.shape(op.input(0));
  const Dims places = op.builder.shape(index_input(op, 1));
  require(places.size() == shape.size(), "its data and indices differ in rank");
  const std::int64_t axis = wrap_axis(op.integer("axis", 0), shape.size());
  Dims targets = op.known_integers(1);
  for (std::int64_t i = 0; i < std::ssize(targets); ++i) {
    std::int64_t flat = 0;
    for (std::int64_t at = 0; at < std::ssize(shape); ++at) {
      const std::int64_t index = at == axis ? targets[i] : i / product(places, at + 1) % places[at];
      flat = flat * shape[at] + checked_index(index, shape[at]);
    }
    targets[i] = flat;
  }
  scatter_rows(op, product(shape), 1, targets);
}

void one_hot(NodeContext& op) {
  ModelBuilder& b = op.builder;
  const std::optional<double> classes = b.known_scalar(op.known(1));
  require(classes >= 1 && classes <= graph::kMaxElements, "its depth must be a positive number");
  const auto depth = static_cast<std::int64_t>(classes.value_or(0));
  const std::size_t rank = b.rank(op.input(0)) + 1;
  const std::int64_t axis = wrap_axis(op.integer("axis", -1), rank);
  const ValueId indices = unsqueeze(b, b.cast(op.input(0), DType::Int64), {axis});
  const ValueId position = b.positions(depth, axis, rank);
  ValueId hot = b.map(Opcode::Eq, {indices, position}, DType::Bool);
  if (op.opset >= 11) {
    const ValueId from_end = b.map(Opcode::Sub, {position, b.number(static_cast<double>(depth))});
    hot = b.map(Opcode::Maximum, {hot, b.map(Opcode::Eq, {indices, from_end}, DType::Bool)});
  }
  const ValueId values = b.reshape(op.input(2), {2});
  const auto value = [&](std::int64_t which) {
    return b.reshape(b.select(values, 0, {which}), {});
  };
  b.set_float64_mode(b.is_float64(values));
  op.output(b.map(Opcode::Where, {hot, value(1), value(0)}, b.dtype(values)));
}

}  // namespace

void add_indexing_rules(Rules& rules) {
  rules["Gather"] = {gather, FloatInputs::Moved};
  rules["GatherElements"] = {gather_elements, FloatInputs::Moved};
  rules["GatherND"] = {gather_nd, FloatInputs::Moved};
  rules["OneHot"] = {one_hot, FloatInputs::Raw};
  rules["Scatter"] = {scatter_elements, FloatInputs::Moved};
  rules["ScatterElements"] = {scatter_elements, FloatInputs::Moved};
  rules["ScatterND"] = {scatter_nd, FloatInputs::Moved};
}

}  // namespace aoe::onnx
