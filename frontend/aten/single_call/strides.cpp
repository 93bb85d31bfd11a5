#include "frontend/aten/single_call/strides.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace aoe::aten {
namespace {

using graph::Dims;
using graph::TensorType;
using Order = std::vector<std::size_t>;  // Axes, the innermost first.

TensorType in_order(const Dims& shape, const Order& order) {
  TensorType type{graph::DType::Float32, shape, Dims(shape.size())};
  std::int64_t stride = 1;
  for (const std::size_t axis : order) {
    type.strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return type;
}

Order row_major(std::size_t rank) {
  Order order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

Order channels_innermost(std::size_t rank) {
  Order order = row_major(rank);
  std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return order;
}

bool is_channels_last(const TensorType& type) {
  return type.rank() == 4 && same_layout(type, laid_out(type.shape, true));
}

/// Reproduces PyTorch's insertion sort of axes: the first operand whose strides order two axes
/// decides. The comparison is not transitive, so no other sort gives the same order.
Order sort_axes(const Dims& shape, const std::vector<Dims>& strides) {
  const auto compare = [&](std::size_t a, std::size_t b) {
    for (const Dims& of : strides) {
      if (of[a] == 0 || of[b] == 0) continue;
      if (of[a] != of[b]) return of[a] < of[b] ? -1 : 1;
      if (shape[a] > shape[b]) return 1;
    }
    return 0;
  };
  Order order = row_major(shape.size());
  for (std::size_t next = 1; next < order.size(); ++next) {
    std::size_t moving = next;
    for (std::size_t other = next; other-- > 0;) {
      const int comparison = compare(order[other], order[moving]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  }
  return order;
}

}  // namespace

bool is_contiguous(const TensorType& type) {
  return same_layout(type, laid_out(type.shape, false));
}

bool is_dense(const TensorType& type) {
  Order order = row_major(type.rank());
  std::ranges::sort(order, {}, [&](std::size_t axis) { return type.strides[axis]; });
  return same_layout(type, in_order(type.shape, order));
}

bool suggests_channels_last(const TensorType& type) {
  if ((type.rank() != 4 && type.rank() != 5) || type.strides[1] == 0) return false;
  std::int64_t least = 0;
  for (const std::size_t axis : channels_innermost(type.rank())) {
    if (type.strides[axis] < least || (axis == 0 && least == type.strides[1])) return false;
    least = type.strides[axis] * type.shape[axis];
  }
  return true;
}

bool same_layout(const TensorType& a, const TensorType& b) {
  if (a.shape != b.shape) return false;
  for (std::size_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

TensorType laid_out(Dims shape, bool channels_last) {
  TensorType type{graph::DType::Float32, std::move(shape)};
  type.strides.resize(type.rank());
  graph::validate(type);
  return in_order(type.shape, (channels_last ? channels_innermost : row_major)(type.rank()));
}

TensorType empty_like(const TensorType& type) {
  return is_dense(type) ? type : in_order(type.shape, sort_axes(type.shape, {type.strides}));
}

TensorType iterator_result(const Dims& shape, std::span<const TensorType> operands) {
  TensorType plain = laid_out(shape, false);
  const auto all = [&](auto holds) { return std::ranges::all_of(operands, holds); };
  if (all([&](const TensorType& type) { return type.shape == shape; })) {
    if (all(is_contiguous)) return plain;
    if (all(is_channels_last)) return laid_out(shape, true);
    const Dims& first = operands.front().strides;
    if (all([&](const TensorType& type) { return is_dense(type) && type.strides == first; })) {
      return {graph::DType::Float32, shape, first};
    }
  }
  std::vector<Dims> strides;
  for (const TensorType& operand : operands) {
    TensorType type = with_rank(operand, shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (type.shape[axis] != shape[axis]) type.strides[axis] = 0;
    }
    strides.push_back(std::move(type.strides));
  }
  return in_order(shape, sort_axes(shape, strides));
}

TensorType along_channels(const TensorType& vector, std::size_t rank) {
  TensorType type{vector.dtype, Dims(rank, 1), Dims(rank, 0)};
  type.shape[1] = vector.shape[0];
  type.strides[1] = vector.strides[0];
  return type;
}

TensorType with_rank(TensorType type, std::size_t rank) {
  const std::size_t missing = rank - std::min(rank, type.rank());
  type.shape.insert(type.shape.begin(), missing, 1);
  type.strides.insert(type.strides.begin(), missing, 0);
  return type;
}

}  // namespace aoe::aten
