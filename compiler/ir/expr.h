// Expressions of the loop IR. Integer arithmetic is folded as it is built, so a generator writes
// only the general case, and whatever is constant for a shape vanishes from the source.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/type.h"

namespace aoe::compiler::ir {

enum class Op : std::uint8_t {
  Integer,
  Real,
  Variable,
  Add,
  Sub,
  Mul,
  Div,
  Mod,
  ShiftRight,
  Less,
  LessEqual,
  Equal,
  And,
  Or,
  Select,
  Element,  ///< (pointer, index)
  Cast,
  Named,  ///< A call by name: of an `Intrinsic`, or of a function in the GPU prelude.
  // The rest are calls of the functions that `c_prelude.h` defines.
  MinIndex,
  MaxIndex,
  Splat,
  Blend,
  HalfElement,  ///< `Element` for a 16-bit float, which it widens to float32.
  Load,
  LoadPartial,
  LoadLanes,
  LoadEven,
  Gather,

  Store,
  Stream,  ///< A store that bypasses the caches.
  Fence,   ///< Makes streamed stores visible to other threads.
  StorePartial,
  Scatter,
  Prefetch,
  Transpose,
  TransposeFrom,  ///< Transposes narrow elements into floats.
  TransposeTo,
  TransposeAlike,
  AsStored,  ///< A vector as it would be after a store and a load.
  Iota,
  Shuffle,
  KeepLanes,
  Max,
  Min,
  MaxOrSecond,  ///< Like `Max`, but gives the second operand if either is NaN.
  MinOrSecond,
  Abs,
  Sqrt,
  Exp,
  Log,
  Erf,
  Tanh,
  SumLanes,
  MaxLanes,
  MaxMagnitude,  ///< The maximum of non-negative vectors, in which NaN is largest.
  AnyLane,       ///< Whether a mask holds in any lane.
  FirstLane,
  Floor,
  Round,
  Sin,
  Cos,
  Pow,
  Fmod,
  RandomKey,  ///< (seed)
  Uniform,    ///< (key, the first lane's position, the step between lanes)
  // Scalar int64 operations that are defined for all operands.
  WrappingAdd,
  WrappingSub,
  WrappingMul,
  Quotient,
  Remainder,
  PowInteger,
  SignedBits,  ///< (value, count)
  LowBits,     ///< (value, count)
  Truncate,    ///< (float)
  // Helpers that only the prelude's own functions call.
  Sine,
  PackedTypes,
  Widen,
  Narrow,
};

/// A C function or macro that the prelude lacks. A kernel that calls it gets its definition.
struct Intrinsic {
  std::string_view name;
  std::string_view definition;
};

/// An immutable expression tree. The functions below derive each result's type from the operands,
/// and throw `std::logic_error` if those do not fit the operation.
class Expr {
 public:
  struct Node {
    Op op;
    Type type;
    std::vector<Expr> operands;
    std::int64_t integer = 0;
    double real = 0;
    std::string name;
    /// For a function of the C prelude: the element type that selects among its overloads.
    Type overload = kFloat32;
    std::string_view definition;  ///< The C source of an `Intrinsic`.
    bool is_mutable = false;      ///< Whether a variable may be assigned to.
  };

  Expr() : Expr(0) {}
  template <std::integral Integer>
  Expr(Integer value)  // NOLINT(google-explicit-constructor)
      : Expr(Node{Op::Integer, kIndex, {}, static_cast<std::int64_t>(value)}) {}
  explicit Expr(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}

  const Node* operator->() const { return node_.get(); }
  [[nodiscard]] Type type() const { return node_->type; }
  /// Its value, if it is an integer known while generating.
  [[nodiscard]] std::optional<std::int64_t> constant() const;
  [[nodiscard]] bool is(std::int64_t value) const { return constant() == value; }
  /// Whether the two are structurally equal.
  [[nodiscard]] bool same(const Expr& other) const;

 private:
  std::shared_ptr<const Node> node_;
};

Expr real(double value);
Expr variable(std::string name, Type type);
/// The kernel's run-time size number `slot`, or the constant `fixed` if `slot` is negative.
Expr open_size(std::int64_t slot, std::int64_t fixed);
/// These three build a call of the given result type, and do not check the operands.
Expr call(Op op, Type type, std::vector<Expr> operands);
Expr call(const Intrinsic& function, Type type, std::vector<Expr> operands);
/// Calls the overload for the elements of `overload`, which is a pointer or a vector.
Expr call_overload(Type overload, Op op, Type type, std::vector<Expr> operands);

/// Converts between scalar numbers, between pointers, or between a pointer and an index.
Expr cast(Type type, const Expr& value);
/// A vector that has the scalar `value` in every lane.
Expr broadcast(const Expr& value, std::int64_t lanes);
/// `value` as a `type`, by the implicit conversions of `common_type`.
Expr promote(const Expr& value, Type type);

// Operands are brought to their `common_type`, except that an integer may be added to a pointer or
// subtracted from it. The operands of integer division and remainder must not be negative.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr less(const Expr& a, const Expr& b);
Expr less_equal(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
/// Logical and, and logical or, of two truth values or two masks.
Expr both(const Expr& a, const Expr& b);
Expr either(const Expr& a, const Expr& b);
/// Whether 0 ≤ index < extent.
Expr inside(const Expr& index, const Expr& extent);
/// If the condition is a truth value, only the chosen side is evaluated. If it is a mask, lanes are
/// blended.
Expr select(const Expr& condition, const Expr& yes, const Expr& no);
/// The operands are two indices, or include a vector. A NaN on either side gives NaN.
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
/// `pointer[index]`, to read or to assign to. An integer is read as an index, and a 16-bit float as
/// float32.
Expr element(const Expr& pointer, const Expr& index = 0);

/// Applies a function to each lane: `Abs`, `Sqrt`, `Exp` and the like.
Expr lanewise(Op op, const Expr& vector);
/// Applies a function of two operands to each lane: `Pow`, `MaxOrSecond` and the like.
Expr lanewise(Op op, const Expr& a, const Expr& b);
/// Whether the mask is true in any lane.
Expr any_lane(const Expr& mask);
Expr first_lane(const Expr& vector);
Expr sum_lanes(const Expr& vector);
Expr max_lanes(const Expr& vector);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace aoe::compiler::ir
