#include "frontend/t1/functions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

namespace aoe::t1 {
namespace {

using Arguments = const Value::List&;

Value finite(double result) {
  if (!std::isfinite(result)) throw ArithmeticError("a function has no finite value");
  return Value(result);
}

/// An integer stays exact, as it may have more bits than a float.
Value rounded(const Value& value, double (*round)(double)) {
  return Value(value.is_integer() ? value.integer() : finite(round(value.number())).integer());
}

Value make_range(Arguments given) {
  const Value start(given.size() > 1 ? given[0].integer() : 0);
  const Value stop(given[given.size() > 1 ? 1 : 0].integer());
  const Value step(given.size() > 2 ? given[2].integer() : 1);
  const double length = -floor_divide(subtract(start, stop), step).number();
  check_length(length);
  Value::List items;
  for (std::int64_t i = 0; static_cast<double>(i) < length; ++i) {
    items.push_back(add(start, multiply(Value(i), step)));
  }
  return Value(std::move(items));
}

/// `max(a, b)` and `max([a, b])` mean the same.
const Value::List& compared(Arguments given) {
  const Value::List& items = given.size() == 1 ? given[0].list() : given;
  if (items.empty()) throw ArithmeticError("min or max has an empty list");
  return items;
}

Value sorted(const Value& whole, bool unique) {
  Value::List items = whole.list();
  std::stable_sort(items.begin(), items.end());
  if (unique) items.erase(std::unique(items.begin(), items.end()), items.end());
  return Value(std::move(items));
}

Value fold(const Value& whole, std::int64_t start, Value (*join)(const Value&, const Value&)) {
  return std::accumulate(whole.list().begin(), whole.list().end(), Value(start), join);
}

Value absolute(Arguments given) {
  return given[0].number() < 0 ? subtract(Value(std::int64_t{0}), given[0]) : given[0];
}

Value logarithm(Arguments given) {
  return finite(std::log(given[0].number()) / (given.size() > 1 ? std::log(given[1].number()) : 1));
}

const std::map<std::string_view, Function>& function_table() {
  const auto one = [](Value (*call)(Arguments)) { return Function{1, 1, call}; };
  static const std::map<std::string_view, Function> table{
      {"abs", one(absolute)},
      {"all",
       one([](Arguments a) { return Value(std::ranges::all_of(a[0].list(), &Value::truth)); })},
      {"any",
       one([](Arguments a) { return Value(std::ranges::any_of(a[0].list(), &Value::truth)); })},
      {"bool", one([](Arguments a) { return Value(a[0].truth()); })},
      {"ceil", one([](Arguments a) { return rounded(a[0], std::ceil); })},
      {"cos", one([](Arguments a) { return finite(std::cos(a[0].number())); })},
      {"exp", one([](Arguments a) { return finite(std::exp(a[0].number())); })},
      {"float", one([](Arguments a) { return Value(a[0].number()); })},
      {"floor", one([](Arguments a) { return rounded(a[0], std::floor); })},
      {"gcd",
       {2, 2,
        [](Arguments a) {
          return Value(std::gcd(absolute({a[0]}).integer(), absolute({a[1]}).integer()));
        }}},
      {"int", one([](Arguments a) { return rounded(a[0], std::trunc); })},
      {"len", one([](Arguments a) { return Value(std::int64_t{std::ssize(a[0].list())}); })},
      {"list", one([](Arguments a) { return Value(a[0].list()); })},
      {"log", {1, 2, logarithm}},
      {"log2", one([](Arguments a) { return finite(std::log2(a[0].number())); })},
      {"max", {1, kLongestList, [](Arguments a) { return std::ranges::max(compared(a)); }}},
      {"min", {1, kLongestList, [](Arguments a) { return std::ranges::min(compared(a)); }}},
      {"pow", {2, 2, [](Arguments a) { return power(a[0], a[1]); }}},
      {"prod", one([](Arguments a) { return fold(a[0], 1, multiply); })},
      {"range", {1, 3, make_range}},
      {"round", one([](Arguments a) { return rounded(a[0], std::nearbyint); })},
      {"set", one([](Arguments a) { return sorted(a[0], true); })},
      {"sin", one([](Arguments a) { return finite(std::sin(a[0].number())); })},
      {"sorted", one([](Arguments a) { return sorted(a[0], false); })},
      {"sqrt", one([](Arguments a) { return finite(std::sqrt(a[0].number())); })},
      {"str", one([](Arguments a) {
         return a[0].kind() == Value::Kind::Text ? a[0] : Value(a[0].repr());
       })},
      {"sum", one([](Arguments a) { return fold(a[0], 0, add); })},
  };
  return table;
}

}  // namespace

const Function& function_named(std::string_view name) {
  const auto found = function_table().find(name.starts_with("math.") ? name.substr(5) : name);
  if (found != function_table().end()) return found->second;
  std::vector<std::string_view> names;
  for (const auto& [known, function] : function_table()) names.push_back(known);
  throw std::invalid_argument(
      fmt::format("{} cannot be called. The functions are {}", name, fmt::join(names, ", ")));
}

}  // namespace aoe::t1
