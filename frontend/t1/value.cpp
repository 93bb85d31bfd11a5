#include "frontend/t1/value.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace aoe::t1 {
namespace {

using Kind = Value::Kind;

bool both_integers(const Value& a, const Value& b) { return a.is_integer() && b.is_integer(); }

Value unless_overflowed(bool overflowed, const std::int64_t& result) {
  if (overflowed) throw ArithmeticError("an integer needs more than 64 bits");
  return Value(result);
}

void check_divisor(const Value& divisor) {
  if (divisor.number() == 0) throw ArithmeticError("it divides by zero");
}

Value repeat(const Value::List& items, std::int64_t times) {
  check_length(static_cast<double>(items.size()) * static_cast<double>(times));
  Value::List all;
  for (std::int64_t i = 0; i < times && !items.empty(); ++i) {
    all.insert(all.end(), items.begin(), items.end());
  }
  return Value(std::move(all));
}

std::int64_t shift_count(const Value& count) {
  if (count.integer() < 0) throw ArithmeticError("a shift count is negative");
  return count.integer();
}

}  // namespace

void check_length(double length) {
  if (length <= kLongestList) return;
  throw std::invalid_argument(fmt::format("a list may have at most {} items", kLongestList));
}

void Value::refuse_as(const char* wanted) const {
  throw std::invalid_argument(fmt::format("{:.80} is not {}", repr(), wanted));
}

bool Value::truth() const {
  if (is_number()) return number() != 0;
  return kind() == Kind::Text ? !text().empty() : !list().empty();
}

std::int64_t Value::integer() const {
  if (const auto* whole = std::get_if<std::int64_t>(&held_)) return *whole;
  if (!is_number() || number() != std::trunc(number()) || std::abs(number()) >= 0x1p63) {
    refuse_as("a whole number");
  }
  return static_cast<std::int64_t>(number());
}

double Value::number() const {
  if (const auto* whole = std::get_if<std::int64_t>(&held_)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&held_)) return *real;
  if (kind() != Kind::Bool) refuse_as("a number");
  return std::get<bool>(held_) ? 1 : 0;
}

const std::string& Value::text() const {
  if (kind() != Kind::Text) refuse_as("a string");
  return *std::get<std::shared_ptr<const std::string>>(held_);
}

const Value::List& Value::list() const {
  if (kind() != Kind::List) refuse_as("a list");
  return *std::get<std::shared_ptr<const List>>(held_);
}

std::string Value::spelling() const {
  if (is_integer()) return std::to_string(integer());
  return kind() == Kind::Text ? text() : repr();
}

std::string Value::repr() const {
  if (kind() == Kind::Bool) return truth() ? "True" : "False";
  if (kind() == Kind::Integer) return std::to_string(integer());
  if (kind() == Kind::Text) return '\'' + text() + '\'';
  if (kind() == Kind::Float) {
    const std::string digits = fmt::to_string(number());
    return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
  }
  constexpr std::size_t kShown = 12;
  std::string items;
  for (std::size_t i = 0; i < list().size() && items.size() < kShown * kShown; ++i) {
    items += (i == 0 ? "" : ", ") + (i < kShown ? list()[i].repr() : "...");
    if (i == kShown) break;
  }
  return '[' + items + ']';
}

bool Value::operator==(const Value& other) const {
  if (is_number() && other.is_number()) return std::is_eq(*this <=> other);
  if (kind() != other.kind()) return false;
  return kind() == Kind::Text ? text() == other.text() : list() == other.list();
}

std::partial_ordering Value::operator<=>(const Value& other) const {
  if (both_integers(*this, other)) return integer() <=> other.integer();
  if (is_number()) return number() <=> other.number();
  if (kind() == Kind::Text) return text() <=> other.text();
  return std::lexicographical_compare_three_way(list().begin(), list().end(), other.list().begin(),
                                                other.list().end());
}

Value add(const Value& a, const Value& b) {
  if (std::int64_t sum = 0; both_integers(a, b)) {
    return unless_overflowed(__builtin_add_overflow(a.integer(), b.integer(), &sum), sum);
  }
  if (a.is_number()) return Value(a.number() + b.number());
  if (a.kind() == Kind::Text) {
    check_length(static_cast<double>(a.text().size() + b.text().size()));
    return Value(a.text() + b.text());
  }
  Value::List all = a.list();
  all.insert(all.end(), b.list().begin(), b.list().end());
  check_length(static_cast<double>(all.size()));
  return Value(std::move(all));
}

Value subtract(const Value& a, const Value& b) {
  if (std::int64_t rest = 0; both_integers(a, b)) {
    return unless_overflowed(__builtin_sub_overflow(a.integer(), b.integer(), &rest), rest);
  }
  return Value(a.number() - b.number());
}

Value multiply(const Value& a, const Value& b) {
  if (std::int64_t product = 0; both_integers(a, b)) {
    return unless_overflowed(__builtin_mul_overflow(a.integer(), b.integer(), &product), product);
  }
  if (a.kind() == Kind::List) return repeat(a.list(), b.integer());
  if (b.kind() == Kind::List) return repeat(b.list(), a.integer());
  return Value(a.number() * b.number());
}

Value divide(const Value& a, const Value& b) {
  check_divisor(b);
  return Value(a.number() / b.number());
}

Value modulo(const Value& a, const Value& b) {
  check_divisor(b);
  // The result has the divisor's sign.
  const auto adjusted = [](auto rest, auto divisor) {
    return Value(rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest);
  };
  if (!both_integers(a, b)) return adjusted(std::fmod(a.number(), b.number()), b.number());
  return adjusted(b.integer() == -1 ? 0 : a.integer() % b.integer(), b.integer());
}

Value floor_divide(const Value& a, const Value& b) {
  const Value rest = modulo(a, b);
  if (!both_integers(a, b)) return Value(std::round((a.number() - rest.number()) / b.number()));
  if (b.integer() == -1) return multiply(a, b);
  const bool rounded_up = rest.truth() && (a.integer() < 0) != (b.integer() < 0);
  return Value(a.integer() / b.integer() - std::int64_t{rounded_up});
}

Value power(const Value& a, const Value& b) {
  if (!both_integers(a, b) || b.integer() < 0) {
    const double result = std::pow(a.number(), b.number());
    if (!std::isfinite(result)) throw ArithmeticError("a power has no finite value");
    return Value(result);
  }
  Value result(std::int64_t{1});
  Value square = a;
  for (std::int64_t rest = b.integer(); rest > 0; rest /= 2) {
    if (rest % 2 == 1) result = multiply(result, square);
    if (rest > 1) square = multiply(square, square);
  }
  return result;
}

Value shift_left(const Value& a, const Value& b) {
  const Value count(shift_count(b));
  const Value shifted(a.integer());
  return shifted.truth() ? multiply(shifted, power(Value(std::int64_t{2}), count)) : shifted;
}

Value shift_right(const Value& a, const Value& b) {
  return Value(a.integer() >> std::min<std::int64_t>(shift_count(b), 63));
}

Value item_at(const Value& whole, const Value& index) {
  const std::int64_t length = std::ssize(whole.list());
  const std::int64_t place = index.integer() + (index.integer() < 0 ? length : 0);
  if (place < 0 || place >= length) {
    throw ArithmeticError(fmt::format("{:.80} has no item {}", whole.repr(), index.repr()));
  }
  return whole.list()[static_cast<std::size_t>(place)];
}

bool is_in(const Value& part, const Value& whole) {
  if (whole.kind() == Kind::Text) return whole.text().find(part.text()) != std::string::npos;
  return std::ranges::find(whole.list(), part) != whole.list().end();
}

}  // namespace aoe::t1
