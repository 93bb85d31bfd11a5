// The type of a value in the loop IR, and the rule that combines the types of two operands.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "graph/tensor.h"

namespace aoe::compiler::ir {

/// A scalar, a vector of `lanes` scalars, or a pointer to scalars.
struct Type {
  enum class Kind : std::uint8_t {
    Void,
    /// The integer type of loop counters, offsets and truth values. It has 64 bits on a CPU. On a
    /// GPU it has 32 if the kernel's tensors are small enough.
    Index,
    Int,
    UInt,
    Float,
    BFloat,
    Mask,  ///< The result of comparing vectors. It has as many bits a lane as they do.
  };

  Kind kind = Kind::Void;
  std::uint8_t bits = 0;
  std::uint8_t lanes = 1;
  bool is_pointer = false;

  [[nodiscard]] constexpr bool is_vector() const { return lanes > 1; }
  [[nodiscard]] constexpr bool is_integer() const {
    return !is_pointer && (kind == Kind::Index || kind == Kind::Int || kind == Kind::UInt);
  }
  [[nodiscard]] constexpr bool is_number() const {
    return !is_pointer && kind != Kind::Void && kind != Kind::Mask;
  }

  /// The type of one lane, or of what a pointer points to.
  [[nodiscard]] constexpr Type element() const { return {kind, bits}; }
  [[nodiscard]] constexpr Type pointer() const { return {kind, bits, 1, true}; }
  [[nodiscard]] constexpr Type with_lanes(std::int64_t count) const {
    return {kind, bits, static_cast<std::uint8_t>(count)};
  }

  auto operator<=>(const Type&) const = default;
};

inline constexpr Type kVoid{};
inline constexpr Type kIndex{Type::Kind::Index, 64};
inline constexpr Type kInt8{Type::Kind::Int, 8};
inline constexpr Type kInt16{Type::Kind::Int, 16};
inline constexpr Type kInt32{Type::Kind::Int, 32};
inline constexpr Type kInt64{Type::Kind::Int, 64};
inline constexpr Type kUInt8{Type::Kind::UInt, 8};
inline constexpr Type kFloat16{Type::Kind::Float, 16};
inline constexpr Type kFloat32{Type::Kind::Float, 32};
inline constexpr Type kFloat64{Type::Kind::Float, 64};
inline constexpr Type kBFloat16{Type::Kind::BFloat, 16};

/// Whether the elements are narrower than float32, so that loads and stores convert them.
constexpr bool is_narrow(Type type) { return type.bits < kFloat32.bits; }
/// Whether the elements are 16-bit floats, for which C has no arithmetic.
constexpr bool is_half(Type type) {
  return type.element() == kFloat16 || type.element() == kBFloat16;
}

/// The type of a tensor's elements in memory. A bool is a byte.
Type type_of(graph::DType dtype);
/// For messages: "index", "float32x8", "bfloat16*".
std::string type_name(Type type);

/// The type to which the operands of a binary operation are brought. There are two implicit
/// conversions: a scalar is broadcast to a vector of its own type, and an index converts to any
/// number. Any other difference is a type error.
Type common_type(Type a, Type b);
/// Throws `std::logic_error`, because a type error is a bug in a generator.
[[noreturn]] void type_error(std::string_view rule, Type found, Type other = kVoid);

}  // namespace aoe::compiler::ir
