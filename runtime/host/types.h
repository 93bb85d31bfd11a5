// ONNX's element types, by name and by kind.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "runtime/host/value.h"

namespace aoe::host {

using onnx::kDouble;
using onnx::kFloat;
inline constexpr ElementType kUint8 = 2, kInt8 = 3, kUint16 = 4, kInt16 = 5, kInt32 = 6, kInt64 = 7,
                             kBool = 9, kFloat16 = 10, kUint32 = 12, kUint64 = 13, kBFloat16 = 16,
                             kFloat8E4M3 = 17, kFloat8E4M3Uz = 18, kFloat8E5M2 = 19,
                             kFloat8E5M2Uz = 20, kUint4 = 21, kInt4 = 22, kFloat4E2M1 = 23,
                             kFloat8E8M0 = 24, kUint2 = 25, kInt2 = 26, kFloat6E2M3 = 27,
                             kFloat6E3M2 = 28;

struct IntegerFormat {
  int bits = 0;  ///< 0 for a floating-point type, and 1 for bool.
  bool is_signed = false;
};

constexpr IntegerFormat integer_format(ElementType type) {
  switch (type) {
      // clang-format off
    case kBool:   return {1, false};
    case kUint2:  return {2, false};
    case kInt2:   return {2, true};
    case kUint4:  return {4, false};
    case kInt4:   return {4, true};
    case kUint8:  return {8, false};
    case kInt8:   return {8, true};
    case kUint16: return {16, false};
    case kInt16:  return {16, true};
    case kUint32: return {32, false};
    case kInt32:  return {32, true};
    case kUint64: return {64, false};
    case kInt64:  return {64, true};
    default:      return {};
      // clang-format on
  }
}

constexpr bool is_floating(ElementType type) { return integer_format(type).bits == 0; }

/// The type that arithmetic on `type` is done in: float32, float64, int64 or uint64.
constexpr ElementType computing_type(ElementType type) {
  if (is_floating(type)) return type == kDouble ? kDouble : kFloat;
  return type == kUint64 ? kUint64 : kInt64;
}

/// Calls `visit` with a value of the unsigned integer type that is as wide as an element.
template <class Visit>
void with_width(std::int64_t bytes, const Visit& visit) {
  if (bytes == 4) return visit(std::uint32_t{});
  if (bytes == 8) return visit(std::uint64_t{});
  if (bytes == 2) return visit(std::uint16_t{});
  visit(std::uint8_t{});
}

/// Calls `visit` with a value of the C++ type of `computing_type(type)`.
template <class Visit>
void with_computing_type(ElementType type, const Visit& visit) {
  if (type == kDouble) return visit(double{});
  if (is_floating(type)) return visit(float{});
  if (type == kUint64) return visit(std::uint64_t{});
  visit(std::int64_t{});
}

/// An integer as unsigned, so that its arithmetic wraps.
template <class T>
auto wrapping(T x) {
  return static_cast<std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>>(x);
}

template <class T>
bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

/// These give NaN if either operand is one.
template <class T>
T greater_of(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}
template <class T>
T lesser_of(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

}  // namespace aoe::host
