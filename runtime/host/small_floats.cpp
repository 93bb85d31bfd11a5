#include "runtime/host/small_floats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace aoe::host {
namespace {

constexpr int kNoCode = -1;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct FloatFormat {
  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  int largest = 0;  ///< The code of the largest finite number.
  int infinity = kNoCode;
  int nan = kNoCode;  ///< If it is the sign bit, the format has no negative zero.

  [[nodiscard]] int sign() const { return 1 << (exponent_bits + mantissa_bits); }
};

FloatFormat float_format(ElementType type) {
  switch (type) {
      // clang-format off
    case kFloat16:      return {5, 10, 15, 0x7bff, 0x7c00, 0x7e00};
    case kBFloat16:     return {8, 7, 127, 0x7f7f, 0x7f80, 0x7fc0};
    case kFloat8E4M3:   return {4, 3, 7, 0x7e, kNoCode, 0x7f};
    case kFloat8E4M3Uz: return {4, 3, 8, 0x7f, kNoCode, 0x80};
    case kFloat8E5M2:   return {5, 2, 15, 0x7b, 0x7c, 0x7e};
    case kFloat8E5M2Uz: return {5, 2, 16, 0x7f, kNoCode, 0x80};
    case kFloat6E2M3:   return {2, 3, 1, 0x1f};
    case kFloat6E3M2:   return {3, 2, 3, 0x1f};
    default:            return {2, 1, 1, 0x7};
      // clang-format on
  }
}

double two_to_the(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

double decode(const FloatFormat& format, int code) {
  if (code == format.nan) return kNan;
  const int magnitude = code & (format.sign() - 1);
  double value = magnitude == format.infinity ? std::numeric_limits<double>::infinity() : kNan;
  if (magnitude <= format.largest) {
    const int exponent = std::max(magnitude >> format.mantissa_bits, 1);
    value = (magnitude - ((exponent - 1) << format.mantissa_bits)) *
            two_to_the(exponent - format.bias - format.mantissa_bits);
  }
  return (code & format.sign()) != 0 ? -value : value;
}

int encode(const FloatFormat& format, double value, bool saturate) {
  const int sign = std::signbit(value) ? format.sign() : 0;
  if (std::isnan(value)) return format.nan == kNoCode ? sign ^ format.sign() : format.nan | sign;
  const double size = std::min(std::abs(value), 0x1p200);
  const int exponent =
      std::max(static_cast<int>(std::bit_cast<std::uint64_t>(size) >> 52) - 1023, 1 - format.bias);
  // Adding 2^52 rounds to the nearest even integer. A carry moves into the exponent.
  const double steps = size * two_to_the(format.mantissa_bits - exponent) + 0x1p52 - 0x1p52;
  const int code = ((exponent + format.bias - 1) << format.mantissa_bits) + static_cast<int>(steps);
  if (code == 0 && format.nan == format.sign()) return 0;
  if (code <= format.largest) return code | sign;
  if (saturate || format.nan == kNoCode) return format.largest | sign;
  return (format.infinity == kNoCode ? format.nan : format.infinity) | sign;
}

int encode_power_of_two(double value, Rounding rounding) {
  constexpr int kNanCode = 255;
  const double size = std::abs(value);
  if (std::isnan(size)) return kNanCode;
  if (size < 0x1p-127) return rounding.saturate ? 0 : kNanCode;
  if (size > 0x1p127) return rounding.saturate ? kNanCode - 1 : kNanCode;
  const int exponent = std::ilogb(size);
  const double fraction = size * two_to_the(-exponent);
  const bool up = rounding.power_of_two == Rounding::Mode::Up
                      ? fraction > 1
                      : rounding.power_of_two == Rounding::Mode::Nearest && fraction >= 1.5;
  return exponent + (up ? 128 : 127);
}

}  // namespace

void decode_floats(ElementType type, const char* from, double* to, std::int64_t count) {
  const FloatFormat format = float_format(type);
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(from);
  const auto* halves = reinterpret_cast<const std::uint16_t*>(from);
  const bool wide = element_bytes(type) == 2;
  for (std::int64_t i = 0; i < count; ++i) {
    if (type == kFloat8E8M0) {
      to[i] = bytes[i] == 255 ? kNan : two_to_the(bytes[i] - 127);
    } else {
      to[i] = decode(format, wide ? halves[i] : bytes[i]);
    }
  }
}

void encode_floats(ElementType type, const double* from, char* to, std::int64_t count,
                   Rounding rounding) {
  const FloatFormat format = float_format(type);
  const bool wide = element_bytes(type) == 2;
  for (std::int64_t i = 0; i < count; ++i) {
    if (wide) {
      reinterpret_cast<std::uint16_t*>(to)[i] = encode(format, from[i], false);
    } else {
      to[i] = static_cast<char>(type == kFloat8E8M0 ? encode_power_of_two(from[i], rounding)
                                                    : encode(format, from[i], rounding.saturate));
    }
  }
}

}  // namespace aoe::host
