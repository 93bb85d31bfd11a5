#include "graph/reference/array.h"

#include <cmath>
#include <stdexcept>

namespace aoe::graph::exact {

Array zeros(const Dims& shape) {
  return {shape, std::vector<double>(contiguous(shape).elements())};
}

double root_mean_square(const Array& array) {
  double total = 0;
  for (const double value : array.values) total += value * value;
  return array.values.empty() ? 0 : std::sqrt(total / static_cast<double>(array.values.size()));
}

Walker::Walker(const Dims& shape, const Dims& strides) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (strides_.back() == strides[axis] * shape[axis]) {
      shape_.back() *= shape[axis];
      strides_.back() = strides[axis];
    } else {
      shape_.push_back(shape[axis]);
      strides_.push_back(strides[axis]);
    }
  }
  index_.resize(shape_.size());
}

Walker Walker::broadcasting(const Dims& from, const Dims& to) {
  Dims strides = contiguous(from).strides;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.resize(to.size());
  return {to, strides};
}

void Walker::skip(std::int64_t count) {
  for (std::size_t axis = shape_.size(); count > 0 && axis-- > 0;) {
    const std::int64_t position = index_[axis] + count;
    offset_ += (position % shape_[axis] - index_[axis]) * strides_[axis];
    index_[axis] = position % shape_[axis];
    count = position / shape_[axis];
  }
}

void Walker::advance(std::int64_t run) {
  for (std::size_t axis = shape_.size(); axis-- > 0; run = 1) {
    index_[axis] += run;
    offset_ += run * strides_[axis];
    if (index_[axis] < shape_[axis]) return;
    offset_ -= shape_[axis] * strides_[axis];
    index_[axis] = 0;
  }
}

std::vector<const void*> addresses(const Subgraph& subgraph, const Inputs& inputs) {
  std::vector<const void*> all;
  std::size_t scalars = 0;
  for (const ValueId id : subgraph.inputs) {
    if (subgraph.values[id].role == Role::Scalar) {
      all.push_back(&inputs.scalars.at(scalars++));
      continue;
    }
    const std::vector<std::byte>& buffer = inputs.buffers.at(all.size() - scalars);
    const TensorType& type = subgraph.type(id);
    if (std::ssize(buffer) < type.span_bytes()) {
      throw std::logic_error("an input of the reference is smaller than its type");
    }
    all.push_back(buffer.data());
  }
  return all;
}

Array leaf(const Graph& graph, std::span<const void* const> inputs, ValueId id) {
  const TensorType& type = graph.type(id);
  const auto input = std::ranges::find(graph.inputs, id);
  if (input != graph.inputs.end()) return read(type, inputs[input - graph.inputs.begin()]);
  Array array{{}, {constant_value(graph, id).value()}};
  if (!is_float(type.dtype)) return from_integers({}, {array.integer(0)}, type.dtype);
  convert(array, type.dtype);
  return array;
}

}  // namespace aoe::graph::exact
