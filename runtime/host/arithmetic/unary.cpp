// Functions of one tensor's elements.
#include <cmath>

#include "runtime/host/arithmetic/map.h"

namespace aoe::host {
namespace {

template <auto kFunction>
void on_number(const Call& call) {
  const Value& x = call.input(0);
  with_computing_type(x.type, [&]<class T>(T) {
    const Value y = map<T>(computing_type(x.type), *Widened(x, call.threading), call.threading,
                           [](T a) -> T { return kFunction(a); });
    call.output(cast(y, x.type, call.threading));
  });
}

constexpr auto kAbs = []<class T>(T a) -> T {
  if constexpr (std::is_floating_point_v<T>) return std::abs(a);
  return a > 0 ? wrapping(a) : -wrapping(a);
};
constexpr auto kNegate = [](auto a) { return -wrapping(a); };
constexpr auto kRelu = []<class T>(T a) { return greater_of(a, T{}); };
constexpr auto kSign = []<class T>(T a) {
  if (a == 0 || is_nan(a)) return a;
  return a > 0 ? T(1) : T(-1);
};

/// Integers are computed in float64.
void apply_real(const Call& call, float (*single)(float), double (*twice)(double)) {
  const Value& x = call.input(0);
  const runtime::Threading threading = call.threading;
  const Value y = computing_type(x.type) == kFloat
                      ? map<float, kCostly>(kFloat, *Widened(x, threading), threading, single)
                      : map<double, kCostly>(kDouble, cast(x, kDouble), threading, twice);
  call.output(cast(y, x.type, threading));
}

template <class Function>
Implementation real_function(Function /*unused*/) {
  return [](Node&) -> Compute {
    return [](const Call& call) { apply_real(call, Function{}, Function{}); };
  };
}

void invert(const Call& call) {
  const Value& x = call.input(0);
  require(!is_floating(x.type), "it takes integers or bools");
  if (x.type == kBool) {
    return call.output(map<std::uint8_t>(kBool, x, call.threading,
                                         [](std::uint8_t a) -> std::uint8_t { return a == 0; }));
  }
  call.output(cast(map<std::uint64_t>(kUint64, widen(x), call.threading, std::bit_not{}), x.type));
}

template <class Test>
void test_reals(const Call& call, const Test& test) {
  const Value& x = call.input(0);
  const auto apply = [&]<class T>(T) {
    call.output(map<T>(kBool, cast(x, sizeof(T) == 8 ? kDouble : kFloat), call.threading,
                       [=](T a) -> std::uint8_t { return test(a); }));
  };
  x.type == kDouble ? apply(double{}) : apply(float{});
}

void test_nan(const Call& call) {
  test_reals(call, [](auto a) { return std::isnan(a); });
}

Compute is_infinite(Node& node) {
  // Nothing equals NaN.
  return [high = node.flag("detect_positive", true) ? INFINITY : NAN,
          low = node.flag("detect_negative", true) ? -INFINITY : NAN](const Call& call) {
    test_reals(call, [=](auto a) { return a == high || a == low; });
  };
}

}  // namespace

void add_unary_operators(Implementations& table) {
  table["Abs"] = plain<on_number<kAbs>>;
  table["Neg"] = plain<on_number<kNegate>>;
  table["Relu"] = plain<on_number<kRelu>>;
  table["Sign"] = plain<on_number<kSign>>;
  table["BitwiseNot"] = table["Not"] = plain<invert>;
  table["IsInf"] = is_infinite;
  table["IsNaN"] = plain<test_nan>;
  table["Acos"] = real_function([](auto x) { return std::acos(x); });
  table["Acosh"] = real_function([](auto x) { return std::acosh(x); });
  table["Asin"] = real_function([](auto x) { return std::asin(x); });
  table["Asinh"] = real_function([](auto x) { return std::asinh(x); });
  table["Atan"] = real_function([](auto x) { return std::atan(x); });
  table["Atanh"] = real_function([](auto x) { return std::atanh(x); });
  table["Ceil"] = real_function([](auto x) { return std::ceil(x); });
  table["Cos"] = real_function([](auto x) { return std::cos(x); });
  table["Erf"] = real_function([](auto x) { return std::erf(x); });
  table["Exp"] = real_function([](auto x) { return std::exp(x); });
  table["Floor"] = real_function([](auto x) { return std::floor(x); });
  table["Log"] = real_function([](auto x) { return std::log(x); });
  table["Reciprocal"] = real_function([](auto x) { return 1 / x; });
  table["Round"] = real_function([](auto x) { return std::rint(x); });
  table["Sigmoid"] = real_function([](auto x) { return 1 / (1 + std::exp(-x)); });
  table["Sin"] = real_function([](auto x) { return std::sin(x); });
  table["Sqrt"] = real_function([](auto x) { return std::sqrt(x); });
  table["Tanh"] = real_function([](auto x) { return std::tanh(x); });
}

}  // namespace aoe::host
