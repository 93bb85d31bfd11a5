// Conversions between float64 arrays and buffers of each dtype.
#include <Eigen/Core>
#include <cstring>
#include <type_traits>

#include "graph/analysis/integers.h"
#include "graph/reference/array.h"

namespace aoe::graph::exact {
namespace {

/// Calls `use` with a zero of the dtype's C++ type.
template <typename Use>
void with_element(DType dtype, Use use) {
  switch (dtype) {
      // clang-format off
    case DType::Float32:  return use(0.0F);
    case DType::Int64:    return use(std::int64_t{0});
    case DType::Int32:    return use(std::int32_t{0});
    case DType::Int8:     return use(std::int8_t{0});
    case DType::Bool:
    case DType::Uint8:    return use(std::uint8_t{0});
    case DType::BFloat16: return use(Eigen::bfloat16(0.0F));
    case DType::Float16:  return use(Eigen::half(0.0F));
      // clang-format on
  }
}

template <typename Element>
using Wide = std::conditional_t<std::is_integral_v<Element>, std::int64_t, float>;

}  // namespace

std::int64_t Array::integer(std::int64_t at) const {
  return integers.empty() ? truncate_to_int64(values[at]) : integers[at];
}

Array from_integers(const Dims& shape, Dims integers, DType dtype) {
  Array array = zeros(shape);
  for (std::size_t i = 0; i < integers.size(); ++i) {
    array.values[i] = static_cast<double>(wrap_to_dtype(integers[i], dtype));
  }
  if (dtype == DType::Int64) array.integers = std::move(integers);
  return array;
}

std::int64_t integer_of(double value, DType dtype) {
  const auto narrow = static_cast<float>(value);
  return dtype == DType::Bool ? static_cast<std::int64_t>(narrow != 0) : truncate_to_int64(narrow);
}

void convert(Array& array, DType dtype) {
  if (dtype == DType::Float32) return;
  if (is_float(dtype)) {
    with_element(dtype, [&]<typename Element>(Element) {
      for (double& value : array.values) {
        value = static_cast<float>(static_cast<Element>(static_cast<float>(value)));
      }
    });
    return;
  }
  Dims integers(array.values.size());
  std::ranges::transform(array.values, integers.begin(),
                         [&](double value) { return integer_of(value, dtype); });
  array = from_integers(array.shape, std::move(integers), dtype);
}

Array read(const TensorType& type, const void* buffer) {
  Array array = zeros(type.shape);
  if (type.dtype == DType::Int64) array.integers.resize(array.values.size());
  double* values = array.values.data();
  with_element(type.dtype, [&]<typename Element>(Element element) {
    Walker(type.shape, type.strides).walk(type.elements(), [&](std::int64_t i, std::int64_t at) {
      // A weight within a model's file may lie at any address.
      std::memcpy(static_cast<void*>(&element),
                  static_cast<const char*>(buffer) + at * sizeof(Element), sizeof(Element));
      values[i] = static_cast<double>(static_cast<Wide<Element>>(element));
      if constexpr (std::is_same_v<Element, std::int64_t>) array.integers[i] = element;
    });
  });
  return array;
}

void write(const Array& array, const TensorType& type, void* buffer) {
  with_element(type.dtype, [&]<typename Element>(Element) {
    auto* elements = static_cast<Element*>(buffer);
    Walker(type.shape, type.strides).walk(type.elements(), [&](std::int64_t i, std::int64_t at) {
      if constexpr (std::is_integral_v<Element>) {
        elements[at] = static_cast<Element>(array.integer(i));
      } else {
        elements[at] = static_cast<Element>(static_cast<float>(array.values[i]));
      }
    });
  });
}

}  // namespace aoe::graph::exact
