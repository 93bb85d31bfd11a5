// Arithmetic, comparisons and logic on two or more tensors.
#include <cfloat>
#include <cmath>

#include "runtime/host/arithmetic/map.h"

namespace aoe::host {
namespace {

using Binary = Value (*)(const Value&, const Value&, runtime::Threading);

template <auto kFunction, int64_t kCost = kCheap>
Value on_numbers(const Value& x, const Value& y, runtime::Threading threading) {
  return map_numbers<decltype(kFunction), kCost>(x, y, threading);
}

/// A bool is a byte that holds 0 or 1, so this serves the logical operators too.
template <class Function>
Value on_bits(const Value& x, const Value& y, runtime::Threading threading) {
  require(!is_floating(x.type), "it takes integers or bools");
  if (element_bytes(x.type) == 1) {
    return map<std::uint8_t>(x.type, x, y, threading, [](std::uint8_t a, std::uint8_t b) {
      return static_cast<std::uint8_t>(Function{}(a, b));
    });
  }
  return cast(map<std::uint64_t>(kUint64, widen(x), widen(y), threading, Function{}), x.type);
}

/// Folds all the inputs.
template <Binary kBinary>
Value folded(const Call& call) {
  if (call.inputs.size() <= 1) return call.input(0);
  Value y = kBinary(call.input(0), call.input_like(1, 0), call.threading);
  for (std::size_t i = 2; i < call.inputs.size(); ++i)
    y = kBinary(y, call.input_like(i, 0), call.threading);
  return y;
}

template <Binary kBinary>
void variadic(const Call& call) {
  call.output(folded<kBinary>(call));
}

template <Binary kBinary>
void binary(const Call& call) {
  call.output(kBinary(call.input(0), call.input_like(1, 0), call.threading));
}

constexpr auto kAdd = [](auto a, auto b) { return wrapping(a) + wrapping(b); };
constexpr auto kSubtract = [](auto a, auto b) { return wrapping(a) - wrapping(b); };
constexpr auto kMultiply = [](auto a, auto b) { return wrapping(a) * wrapping(b); };
constexpr auto kMax = [](auto a, auto b) { return greater_of(a, b); };
constexpr auto kMin = [](auto a, auto b) { return lesser_of(a, b); };
constexpr auto kEqual = [](auto a, auto b) { return a == b; };
constexpr auto kLess = [](auto a, auto b) { return a < b; };
constexpr auto kLessOrEqual = [](auto a, auto b) { return a <= b; };

// As in kernels, an integer divided by 0 gives 0, and so does its remainder.
constexpr auto kDivide = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == T(-1)) return 0 - wrapping(a);
  }
  return a / b;
};

constexpr auto kTruncatedRemainder = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
};

constexpr auto kFlooredRemainder = []<class T>(T a, T b) -> T {
  const T rest = kTruncatedRemainder(a, b);
  if constexpr (std::is_floating_point_v<T>) {
    if (rest == 0) return std::copysign(rest, b);
  }
  return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
};

template <Binary kBinary>
Value swapped(const Value& x, const Value& y, runtime::Threading threading) {
  return kBinary(y, x, threading);
}

Compute modulo(Node& node) {
  return node.flag("fmod") ? binary<on_numbers<kTruncatedRemainder, kCostly>>
                           : binary<on_numbers<kFlooredRemainder, kCostly>>;
}

void mean(const Call& call) {
  const Value sum = folded<on_numbers<kAdd>>(call);
  const Value count = cast(integer_tensor({std::ssize(call.inputs)}, Dims{}), sum.type);
  call.output(on_numbers<kDivide>(sum, count, call.threading));
}

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  std::uint64_t square = base;
  for (std::uint64_t rest = exponent; rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

void power(const Call& call) {
  const Value& x = call.input(0);
  const Value& y = call.input(1);
  const runtime::Threading threading = call.threading;
  if (y.elements() == 1 && y.shape.size() <= x.shape.size() && call.real(1) == 2)
    return call.output(on_numbers<kMultiply>(x, x, threading));
  const Value result =
      is_floating(x.type) || is_floating(y.type)
          ? map<double, kCostly>(kDouble, cast(x, kDouble), cast(y, kDouble), threading,
                                 [](double a, double b) { return std::pow(a, b); })
          : map<int64_t, kCostly>(kInt64, widen(x), widen(y), threading, &integer_power);
  call.output(cast(result, x.type, threading));
}

Compute bit_shift(Node& node) {
  require(node.has("direction"), "its attribute direction is missing");
  return [left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT"](const Call& call) {
    const Value& x = call.input(0);
    const IntegerFormat format = integer_format(x.type);
    require(format.bits > 1, "it takes integers");
    const auto shift = [=](std::uint64_t a, std::uint64_t by) -> std::uint64_t {
      const bool whole = by >= static_cast<unsigned>(format.bits);
      if (left) return whole ? 0 : a << by;
      if (format.is_signed) return static_cast<int64_t>(a) >> (whole ? 63 : by);
      return whole ? 0 : a >> by;
    };
    call.output(cast(
        map<std::uint64_t>(kUint64, widen(x), widen(call.input_like(1, 0)), call.threading, shift),
        x.type));
  };
}

Compute clip(Node& node) {
  std::array<Value, 2> fixed;
  if (node.opset < 11) {
    fixed = {real_tensor({node.real("min", -FLT_MAX)}, {}, kFloat),
             real_tensor({node.real("max", FLT_MAX)}, {}, kFloat)};
  }
  return [=](const Call& call) {
    Value y = call.input(0);
    for (std::size_t side = 0; side < 2; ++side) {
      const Value& bound = call.has(side + 1) ? call.input(side + 1) : fixed.at(side);
      if (bound.type == 0) continue;
      require(bound.elements() == 1, "its bounds must be single numbers");
      y = (side == 0 ? on_numbers<kMax> : on_numbers<kMin>)(y, with_shape(cast(bound, y.type), {}),
                                                            call.threading);
    }
    call.output(std::move(y));
  };
}

template <class T>
void choose(const void* /*unused*/, const Run& run) {
  auto* out = reinterpret_cast<T*>(run.out);
  const char* truths = run.in[0];
  const auto* yes = reinterpret_cast<const T*>(run.in[1]);
  const auto* no = reinterpret_cast<const T*>(run.in[2]);
  const auto [truth_step, yes_step, no_step] = run.steps;
  for (int64_t i = 0, count = run.count; i < count; ++i) {
    // A mask, because a branch on random conditions is often mispredicted.
    const T mask = truths[i * truth_step] != 0 ? static_cast<T>(-1) : 0;
    out[i] = (yes[i * yes_step] & mask) | (no[i * no_step] & ~mask);
  }
}

void where(const Call& call) {
  require(call.input(0).type == kBool, "its condition must be bool");
  const Value& no = call.input_like(2, 1);
  with_width(element_bytes(no.type), [&]<class T>(T) {
    call.output(map_runs(no.type, {&call.input(0), &call.input(1), &no}, choose<T>, nullptr,
                         call.threading, 2));
  });
}

}  // namespace

void add_binary_operators(Implementations& table) {
  table["Add"] = plain<binary<on_numbers<kAdd>>>;
  table["And"] = table["BitwiseAnd"] = plain<binary<on_bits<std::bit_and<>>>>;
  table["BitShift"] = bit_shift;
  table["Clip"] = clip;
  table["Div"] = plain<binary<on_numbers<kDivide>>>;
  table["Equal"] = plain<binary<on_numbers<kEqual>>>;
  table["Greater"] = plain<binary<swapped<on_numbers<kLess>>>>;
  table["GreaterOrEqual"] = plain<binary<swapped<on_numbers<kLessOrEqual>>>>;
  table["Less"] = plain<binary<on_numbers<kLess>>>;
  table["LessOrEqual"] = plain<binary<on_numbers<kLessOrEqual>>>;
  table["Max"] = plain<variadic<on_numbers<kMax>>>;
  table["Mean"] = plain<mean>;
  table["Min"] = plain<variadic<on_numbers<kMin>>>;
  table["Mod"] = modulo;
  table["Mul"] = plain<binary<on_numbers<kMultiply>>>;
  table["Or"] = table["BitwiseOr"] = plain<binary<on_bits<std::bit_or<>>>>;
  table["Pow"] = plain<power>;
  table["Sub"] = plain<binary<on_numbers<kSubtract>>>;
  table["Sum"] = plain<variadic<on_numbers<kAdd>>>;
  table["Where"] = plain<where>;
  table["Xor"] = table["BitwiseXor"] = plain<binary<on_bits<std::bit_xor<>>>>;
}

}  // namespace aoe::host
