// Gathers and scatters.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "frontend/onnx/ops/layout.h"
#include "graph/composites.h"
#include "graph/view.h"

namespace aoe::onnx {
namespace {

ValueId index_input(Op& op, std::size_t index) {
  const DType dtype = op.draft.dtype(op.input(index));
  require(dtype == DType::Int64 || dtype == DType::Int32, "its indices must be int64 or int32");
  return op.input(index);
}

std::int64_t checked_index(std::int64_t index, std::int64_t size) {
  if (index < -size || index >= size) {
    require(false, fmt::format("index {} is outside an axis of size {}", index, size));
  }
  return index < 0 ? index + size : index;
}

/// Checked now if they are known, and otherwise by the kernel.
std::optional<Dims> known_indices(Draft& d, ValueId indices, std::int64_t size) {
  require(size > 0 || d.elements(indices) == 0, "it indexes an empty axis");
  if (!d.is_known(indices)) return std::nullopt;
  Dims values = d.read_integers(indices);
  for (std::int64_t& index : values) index = checked_index(index, size);
  return values;
}

void gather(Op& op) {
  Draft& d = op.draft;
  const ValueId x = op.input(0);
  const ValueId indices = index_input(op, 1);
  Dims shape = d.shape(x);
  const std::int64_t axis = axis_of(op.integer("axis", 0), shape.size());
  const std::optional<Dims> known = known_indices(d, indices, shape[axis]);
  const ValueId y = known ? d.select(x, axis, *known)
                          : graph::take(op.graph, x, d.along(indices, axis, shape.size()), axis);
  const Dims taken = d.shape(indices);
  shape.insert(shape.erase(shape.begin() + axis), taken.begin(), taken.end());
  op.output(d.reshape(y, shape));
}

void gather_elements(Op& op) {
  Draft& d = op.draft;
  ValueId x = op.input(0);
  const ValueId indices = index_input(op, 1);
  const Dims shape = d.shape(indices);
  require(d.rank(x) == shape.size(), "its data and indices differ in rank");
  const std::int64_t axis = axis_of(op.integer("axis", 0), shape.size());
  known_indices(d, indices, d.shape(x)[axis]);
  for (std::int64_t other = 0; other < std::ssize(shape); ++other) {
    if (other != axis) x = graph::slice(op.graph, x, other, 0, shape[other]);
  }
  op.output(graph::take(op.graph, x, indices, axis));
}

/// Each row of `tuples` as one index into axes of these sizes. One that is out of range on any axis
/// stays out of range.
ValueId flat_indices(Draft& d, ValueId tuples, const Dims& sizes) {
  const std::size_t last = d.rank(tuples) - 1;
  ValueId flat = 0;
  ValueId wrong = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const ValueId given = graph::slice(d.graph, tuples, last, static_cast<std::int64_t>(i), 1);
    known_indices(d, given, sizes[i]);
    if (sizes.size() == 1) return given;
    const ValueId size = d.number(static_cast<double>(sizes[i]));
    const ValueId wrapped = d.map(Opcode::Add, {given, size}, DType::Int64);
    const ValueId index = d.map(
        Opcode::Where, {d.map(Opcode::Lt, {given, d.number(0)}), wrapped, given}, DType::Int64);
    const ValueId outside = d.map(Opcode::Maximum, {d.map(Opcode::Lt, {index, d.number(0)}),
                                                    d.map(Opcode::Ge, {index, size})});
    flat = i == 0 ? index : d.map(Opcode::Add, {d.map(Opcode::Mul, {flat, size}), index});
    wrong = i == 0 ? outside : d.map(Opcode::Maximum, {wrong, outside});
  }
  return d.map(Opcode::Where, {wrong, d.number(static_cast<double>(product(sizes))), flat});
}

void gather_nd(Op& op) {
  Draft& d = op.draft;
  const Dims shape = d.shape(op.input(0));
  const ValueId indices = index_input(op, 1);
  Dims result = d.shape(indices);
  const std::int64_t batch = op.integer("batch_dims", 0);
  require(batch >= 0 && batch < std::ssize(result) && result.back() > 0 &&
              batch + result.back() <= std::ssize(shape) &&
              std::equal(shape.begin(), shape.begin() + batch, result.begin()),
          "its indices do not fit its data");
  const std::int64_t end = batch + result.back();
  result.pop_back();
  const Dims sizes(shape.begin() + batch, shape.begin() + end);
  const std::int64_t batches = product(shape, 0, batch);
  const ValueId rows = d.reshape(op.input(0), {batches, product(sizes), product(shape, end)});
  const ValueId flat =
      d.reshape(flat_indices(d, indices, sizes), {batches, product(result, batch), 1});
  result.insert(result.end(), shape.begin() + end, shape.end());
  op.output(d.reshape(graph::take(op.graph, rows, flat, 1), result));
}

/// With known targets, a scatter is a gather from the rows of the data and then of the updates.
void scatter_rows(Op& op, std::int64_t rows, std::int64_t width, const Dims& targets) {
  Draft& d = op.draft;
  op.choice("reduction", {"none"});
  require(rows <= kMaxAxisTable, "it scatters into too large a tensor");
  Dims sources = axis_range(0, rows);
  for (std::int64_t i = 0; i < std::ssize(targets); ++i) sources[targets[i]] = rows + i;
  const ValueId both = d.concat(
      {d.reshape(op.input(0), {rows, width}), d.reshape(op.input(2), {std::ssize(targets), width})},
      0);
  op.output(d.reshape(d.select(both, 0, sources), d.shape(op.input(0))));
}

void scatter_nd(Op& op) {
  const Dims shape = op.draft.shape(op.input(0));
  const Dims tuples = op.draft.shape(index_input(op, 1));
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

void scatter_elements(Op& op) {
  const Dims shape = op.draft.shape(op.input(0));
  const Dims places = op.draft.shape(index_input(op, 1));
  require(places.size() == shape.size(), "its data and indices differ in rank");
  const std::int64_t axis = axis_of(op.integer("axis", 0), shape.size());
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

void one_hot(Op& op) {
  Draft& d = op.draft;
  const std::optional<double> classes = d.single(op.known(1));
  require(classes >= 1 && classes <= graph::kMaxElements, "its depth must be a positive number");
  const auto depth = static_cast<std::int64_t>(classes.value_or(0));
  const std::size_t rank = d.rank(op.input(0)) + 1;
  const std::int64_t axis = axis_of(op.integer("axis", -1), rank);
  const ValueId indices = with_axes(d, d.cast(op.input(0), DType::Int64), {axis});
  const ValueId position = d.positions(depth, axis, rank);
  ValueId hot = d.map(Opcode::Eq, {indices, position}, DType::Bool);
  if (op.opset >= 11) {
    const ValueId from_end = d.map(Opcode::Sub, {position, d.number(static_cast<double>(depth))});
    hot = d.map(Opcode::Maximum, {hot, d.map(Opcode::Eq, {indices, from_end}, DType::Bool)});
  }
  const ValueId values = d.reshape(op.input(2), {2});
  const auto value = [&](std::int64_t which) {
    return d.reshape(d.select(values, 0, {which}), {});
  };
  d.set_float64_mode(d.is_float64(values));
  op.output(d.map(Opcode::Where, {hot, value(1), value(0)}, d.dtype(values)));
}

}  // namespace

void add_indexing_rules(Rules& rules) {
  rules["Gather"] = {gather, Floats::Moved};
  rules["GatherElements"] = {gather_elements, Floats::Moved};
  rules["GatherND"] = {gather_nd, Floats::Moved};
  rules["OneHot"] = {one_hot, Floats::Inspected};
  rules["Scatter"] = {scatter_elements, Floats::Moved};
  rules["ScatterElements"] = {scatter_elements, Floats::Moved};
  rules["ScatterND"] = {scatter_nd, Floats::Moved};
}

}  // namespace aoe::onnx
