// Integers of 2, 4 and 16 bits. Kernels lack those types, so a wider dtype holds their values.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "frontend/onnx/definition.h"

namespace aoe::onnx {

/// The bits of one element in a file, or 0 for a type that is not a real number or a bool.
std::int64_t element_bits(ElementType type);

struct IntegerType {
  std::int64_t bits = 8;
  bool is_signed = false;

  [[nodiscard]] std::int64_t least() const { return is_signed ? -(1 << (bits - 1)) : 0; }
  [[nodiscard]] std::int64_t most() const { return least() + (1 << bits) - 1; }
  /// The dtype that holds the values.
  [[nodiscard]] DType dtype() const;
  /// The size of `count` values in a file.
  [[nodiscard]] std::int64_t packed_bytes(std::int64_t count) const {
    return (count * bits + 7) / 8;
  }
};

/// Returns nothing for any type but these.
std::optional<IntegerType> held_integer(ElementType type);

/// Converts packed values to the dtype that holds them. In a byte, the first has the lowest bits.
std::shared_ptr<const char> unpack_integers(const char* packed, std::int64_t count,
                                            IntegerType type);

}  // namespace aoe::onnx
