#include "frontend/onnx/held_integers.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

namespace aoe::onnx {
namespace {

template <class To, int kBits>
std::shared_ptr<const char> unpack_as(const char* packed, std::int64_t count, bool is_signed) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(packed);
  const int sign = is_signed ? 1 << (kBits - 1) : 0;
  // Allocate one extra element, so that an empty tensor has an address too.
  const auto values = std::make_shared<std::vector<To>>(count + 1);
  To* to = values->data();
  const auto value = [sign](int field) { return static_cast<To>((field ^ sign) - sign); };
  std::size_t i = 0;
  if constexpr (kBits == 4) {
    // A language model has billions of these. Compilers vectorise a local chunk of constant size.
    std::array<To, 64> chunk{};
    for (; std::cmp_less_equal(i + chunk.size(), count); i += chunk.size()) {
      for (std::size_t j = 0; j < chunk.size() / 2; ++j) {
        chunk[2 * j] = value(bytes[i / 2 + j] & 15);
        chunk[2 * j + 1] = value(bytes[i / 2 + j] >> 4);
      }
      std::ranges::copy(chunk, to + i);
    }
  }
  for (; std::cmp_less(i, count); ++i) {
    const std::size_t shift = i * kBits % 8;
    int field = bytes[i * kBits / 8];
    if (8 % kBits != 0 && shift + kBits > 8) field |= bytes[i * kBits / 8 + 1] << 8;
    to[i] = value(field >> shift & ((1 << kBits) - 1));
  }
  return {values, reinterpret_cast<const char*>(to)};
}

}  // namespace

std::int64_t element_bits(ElementType type) {
  // By ONNX's numbers.
  static constexpr auto kBits =
      std::to_array<std::int8_t>({0, 32, 8, 8, 16, 16, 32, 64, 0, 8, 16, 64, 32, 64, 0,
                                  0, 16, 8, 8, 8,  8,  4,  4,  4, 8, 2,  2,  6,  6});
  return type >= 0 && type < std::ssize(kBits) ? kBits[type] : 0;
}

DType IntegerType::dtype() const {
  if (bits > 8) return DType::Int32;
  return is_signed ? DType::Int8 : DType::Uint8;
}

std::optional<IntegerType> held_integer(ElementType type) {
  const std::string name = type_name(type);
  for (const std::int64_t bits : {2, 4, 16}) {
    if (name == "int" + std::to_string(bits)) return IntegerType{bits, true};
    if (name == "uint" + std::to_string(bits)) return IntegerType{bits, false};
  }
  return std::nullopt;
}

std::shared_ptr<const char> unpack_integers(const char* packed, std::int64_t count,
                                            IntegerType type) {
  if (type.bits == 16) return unpack_as<std::int32_t, 16>(packed, count, type.is_signed);
  if (type.bits == 6) return unpack_as<std::uint8_t, 6>(packed, count, false);
  return type.bits == 4 ? unpack_as<std::uint8_t, 4>(packed, count, type.is_signed)
                        : unpack_as<std::uint8_t, 2>(packed, count, type.is_signed);
}

}  // namespace aoe::onnx
