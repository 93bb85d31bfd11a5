#include "graph/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

namespace aoe::graph {
namespace {

/// `order` lists the axes, outermost first.
TensorType dense(Dims shape, DType dtype, const Dims& order) {
  TensorType type{dtype, std::move(shape), Dims(order.size(), 0)};
  validate(type);
  std::int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    type.strides[order[i]] = stride;
    stride *= std::max<std::int64_t>(type.shape[order[i]], 1);
  }
  return type;
}

struct DTypeRow {
  std::string_view name;
  std::int64_t bytes;
};
/// In the order of `DType`.
constexpr std::array<DTypeRow, 8> kDTypes{{{"float32", 4},
                                           {"int64", 8},
                                           {"bool", 1},
                                           {"int32", 4},
                                           {"int8", 1},
                                           {"uint8", 1},
                                           {"bfloat16", 2},
                                           {"float16", 2}}};

}  // namespace

bool is_float(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::BFloat16 || dtype == DType::Float16;
}

std::int64_t element_bytes(DType dtype) {
  return kDTypes.at(static_cast<std::size_t>(dtype)).bytes;
}

std::string_view dtype_name(DType dtype) {
  return kDTypes.at(static_cast<std::size_t>(dtype)).name;
}

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* row = std::ranges::find(kDTypes, name, &DTypeRow::name);
  if (row == kDTypes.end()) return std::nullopt;
  return static_cast<DType>(row - kDTypes.begin());
}

std::int64_t TensorType::elements() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

std::int64_t TensorType::span() const {
  if (elements() == 0) return 0;
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < rank(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

Dims all_axes(std::size_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

TensorType contiguous(Dims shape, DType dtype) {
  const auto order = all_axes(shape.size());
  return dense(std::move(shape), dtype, order);
}

TensorType channels_last(Dims shape, DType dtype) {
  auto order = all_axes(shape.size());
  if (order.size() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return dense(std::move(shape), dtype, order);
}

void validate(const TensorType& type) {
  const auto refuse = [&](std::string_view why) {
    throw std::invalid_argument(fmt::format("a tensor of shape {} and strides [{}] {}",
                                            shape_text(type.shape), fmt::join(type.strides, ", "),
                                            why));
  };
  if (type.rank() > kMaxRank) refuse(fmt::format("has more than {} axes", kMaxRank));
  if (type.strides.size() != type.rank()) refuse("needs one stride for each axis");
  // Count in floating point, because integers could overflow.
  double elements = 1;
  double span = 1;
  for (std::size_t axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] < 0 || type.strides[axis] < 0) refuse("has a negative size or stride");
    const double size = std::max(static_cast<double>(type.shape[axis]), 1.0);
    elements *= size;
    span += (size - 1) * static_cast<double>(type.strides[axis]);
  }
  if (std::max(elements, span) > static_cast<double>(kMaxElements)) {
    refuse("is too large: the limit is 2^40 elements");
  }
}

std::string shape_text(const Dims& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

}  // namespace aoe::graph
