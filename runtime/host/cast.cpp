#include "runtime/host/cast.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "runtime/host/parallel.h"

namespace aoe::host {
namespace {

template <class To, class From>
To converted(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    // C++ leaves a value out of range undefined. This gives what x86 does.
    if (std::is_same_v<To, std::uint64_t> && x >= 0x1p63F && x < 0x1p64F) return static_cast<To>(x);
    if (std::is_same_v<To, std::int32_t>)
      return static_cast<To>(static_cast<std::int32_t>(std::abs(x) < 0x1p31F ? x : -0x1p31F));
    return static_cast<To>(static_cast<std::int64_t>(std::abs(x) < 0x1p63F ? x : -0x1p63F));
  } else {
    return static_cast<To>(x);
  }
}

template <class To, class From>
void convert_run(const char* from, char* to, std::int64_t count) {
  const auto* in = reinterpret_cast<const From*>(from);
  auto* out = reinterpret_cast<To*>(to);
  if constexpr (sizeof(From) <= 4 && sizeof(To) <= 4 &&
                (std::is_same_v<From, float> || std::is_same_v<To, float>)) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) out[i] = converted<To>(in[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) out[i] = converted<To>(in[i]);
  }
}

using ConvertRun = void (*)(const char*, char*, std::int64_t);

/// Null for a small float.
template <class From>
ConvertRun conversion_to(ElementType to) {
  if (to == kFloat) return convert_run<float, From>;
  if (to == kDouble) return convert_run<double, From>;
  if (to == kBool) return convert_run<bool, From>;
  if (is_floating(to)) return nullptr;
  // An unsigned type has the bits of a signed one, but a float may not fit into that.
  if (to == kInt32) return convert_run<std::int32_t, From>;
  ConvertRun run = nullptr;
  with_width(element_bytes(to), [&]<class To>(To) { run = convert_run<To, From>; });
  return run;
}

/// Null if either type is a small float.
ConvertRun conversion(ElementType from, ElementType to) {
  if (from == kFloat) return conversion_to<float>(to);
  if (from == kDouble) return conversion_to<double>(to);
  if (is_floating(from)) return nullptr;
  ConvertRun run = nullptr;
  with_width(element_bytes(from), [&]<class From>(From) {
    run = integer_format(from).is_signed ? conversion_to<std::make_signed_t<From>>(to)
                                         : conversion_to<From>(to);
  });
  return run;
}

void convert_through_doubles(ElementType from, const char* in, ElementType to, char* out,
                             std::int64_t count, Rounding rounding) {
  constexpr std::int64_t kChunk = 256;
  std::array<double, kChunk> reals;
  char* middle = reinterpret_cast<char*>(reals.data());
  const ConvertRun read = conversion(from, kDouble);
  const ConvertRun write = conversion(kDouble, to);
  for (std::int64_t done = 0; done < count; done += kChunk) {
    const std::int64_t length = std::min(kChunk, count - done);
    const char* source = in + done * element_bytes(from);
    char* target = out + done * element_bytes(to);
    read != nullptr ? read(source, middle, length)
                    : decode_floats(from, source, reals.data(), length);
    write != nullptr ? write(middle, target, length)
                     : encode_floats(to, reals.data(), target, length, rounding);
  }
}

bool is_narrow_integer(ElementType type) {
  return integer_format(type).bits == 2 || integer_format(type).bits == 4;
}

/// Drops the bits that an integer of 2 or 4 bits does not have, and extends its sign.
void wrap_narrow_integers(const Value& y) {
  const auto [bits, is_signed] = integer_format(y.type);
  const int sign = is_signed ? 1 << (bits - 1) : 0;
  for (std::uint8_t& byte : y.as<std::uint8_t>()) byte = ((byte & ((1 << bits) - 1)) ^ sign) - sign;
}

/// ONNX leaves a float outside the range undefined, and its test cases give 0.
Value floats_to_narrow_integers(const Value& x, ElementType to) {
  const auto [bits, is_signed] = integer_format(to);
  const std::int64_t least = is_signed ? -(1 << (bits - 1)) : 0;
  const Value integers = cast(x, kInt64);
  for (std::int64_t& value : integers.as<std::int64_t>()) {
    if (value < least || value >= least + (1 << bits)) value = 0;
  }
  return cast(integers, to);
}

}  // namespace

Value cast(const Value& x, ElementType to, runtime::Threading threading, Rounding rounding) {
  if (x.type == to) return x;
  if (is_floating(x.type) && is_narrow_integer(to)) return floats_to_narrow_integers(x, to);
  Value y = allocate(to, x.shape);
  const ConvertRun direct = conversion(x.type, to);
  parallel_for(threading, y.elements(), direct != nullptr ? 1 : 8,
               [&](std::int64_t first, std::int64_t end) {
                 const char* in = x.data.get() + first * element_bytes(x.type);
                 char* out = y.data.get() + first * element_bytes(to);
                 if (direct != nullptr) return direct(in, out, end - first);
                 convert_through_doubles(x.type, in, to, out, end - first, rounding);
               });
  if (is_narrow_integer(to)) wrap_narrow_integers(y);
  return y;
}

}  // namespace aoe::host
