// Expressions of the loop IR. Integer arithmetic folds as it is built, so a generator writes the
// general case once and the constant parts of a shape vanish from its source.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace aoe::kernels::ir {

enum class Type : std::uint8_t {
  Void,
  Int64,  ///< A tensor's integer on a GPU, where an index may be narrower.
  Index,  ///< A 64-bit integer; also a truth value.
  Float,
  Double,
  Vector,  ///< One register of floats.
  Mask,    ///< A comparison of vectors.
  FloatPointer,
  Int64Pointer,
  Int32Pointer,
  // The narrow ones. Their elements are converted by each load and store.
  BytePointer,
  SignedBytePointer,
  BFloat16Pointer,
  Float16Pointer,
};

constexpr bool is_pointer(Type type) { return type >= Type::FloatPointer; }
constexpr bool is_narrow(Type pointer) { return pointer >= Type::BytePointer; }
constexpr bool is_half(Type pointer) { return pointer >= Type::BFloat16Pointer; }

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
  Named,  ///< On a GPU, a call of the function that the node names.
  // The rest are calls of the functions that `c_prelude.h` defines.
  MinIndex,
  MaxIndex,
  Splat,
  Blend,
  Load,
  LoadPartial,
  LoadLanes,
  LoadEven,
  Gather,
  GatherInt64,
  GatherInt32,
  Store,
  Stream,  ///< A store that bypasses the caches.
  Fence,   ///< Makes those visible to other threads.
  StorePartial,
  StoreInt64,
  Scatter,
  ScatterInt64,
  Prefetch,
  Transpose,
  TransposeFrom,  ///< From narrow elements to floats.
  TransposeTo,
  TransposeAlike,
  AsStored,  ///< A vector as it would be after a store and a load.
  Iota,
  Shuffle,
  KeepLanes,
  Max,
  Min,
  MaxOrSecond,
  MinOrSecond,
  Abs,
  Sqrt,
  Exp,
  Log,
  Erf,
  Tanh,
  SumLanes,
  MaxLanes,
  MaxMagnitude,  ///< Of two vectors without sign bits. A NaN is larger than any number.
  AnyLane,       ///< Whether a mask holds in any lane.
  FirstLane,
  Pair,      ///< (first, second): the bits of two bfloat16 in each lane
  DotPairs,  ///< (sum, pairs, pairs)
  Floor,
  Round,
  Sin,
  Cos,
  Pow,
  Fmod,
  RandomKey,  ///< (seed)
  Uniform,    ///< (key, the first lane's position, the step between lanes)
  // On int64, and defined for all of it.
  WrappingAdd,
  WrappingSub,
  WrappingMul,
  Quotient,
  Remainder,
  PowInteger,
  SignedBits,  ///< (value, count)
  LowBits,     ///< (value, count)
  Truncate,    ///< (float)
  // Only other functions call these.
  Sine,
  PackedTypes,
  Widen,
  Narrow,
};

class Expr {
 public:
  struct Node {
    Op op;
    Type type;
    std::vector<Expr> operands;
    std::int64_t integer = 0;
    double real = 0;
    std::string name;
  };

  Expr() : Expr(0) {}
  template <std::integral Integer>
  Expr(Integer value)  // NOLINT(google-explicit-constructor)
      : Expr(Node{Op::Integer, Type::Index, {}, static_cast<std::int64_t>(value)}) {}
  explicit Expr(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}

  const Node* operator->() const { return node_.get(); }
  [[nodiscard]] Type type() const { return node_->type; }
  /// Its value, if it is an integer known while generating.
  [[nodiscard]] std::optional<std::int64_t> constant() const;
  [[nodiscard]] bool is(std::int64_t value) const { return constant() == value; }
  /// Whether the two are written alike.
  [[nodiscard]] bool same(const Expr& other) const;

 private:
  std::shared_ptr<const Node> node_;
};

Expr real(double value);
Expr variable(std::string name, Type type);
/// The size that the kernel is given in that slot, or `fixed` if the slot is negative.
Expr open_size(std::int64_t slot, std::int64_t fixed);
Expr call(Op op, Type type, std::vector<Expr> operands);
/// A call of a function in its variant for that kind of pointer, if it is a narrow one.
Expr call_for(Type pointer, Op op, Type type, std::vector<Expr> operands);
Expr cast(Type type, const Expr& value);
/// A vector with the float `value` in every lane. A vector passes through.
Expr splat(const Expr& value);

// A float beside a vector is broadcast. Integer division and remainder are of values ≥ 0.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr less(const Expr& a, const Expr& b);
Expr less_equal(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
/// Of two truth values or two masks.
Expr both(const Expr& a, const Expr& b);
Expr either(const Expr& a, const Expr& b);
/// Whether 0 ≤ index < extent.
Expr inside(const Expr& index, const Expr& extent);
/// With a truth value, only the chosen side is evaluated; with a mask, lanes are blended.
Expr select(const Expr& condition, const Expr& yes, const Expr& no);
/// Of integers or vectors. A NaN on either side gives NaN.
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
/// `pointer[index]`, to read or to assign to.
Expr element(const Expr& pointer, const Expr& index = 0);

/// A function of each lane: `Abs`, `Sqrt`, `Exp` and the like.
Expr lanewise(Op op, const Expr& vector);
/// The vector 0, 1, 2, …
Expr iota();
Expr sum_lanes(const Expr& vector);
Expr max_lanes(const Expr& vector);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace aoe::kernels::ir
