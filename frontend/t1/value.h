// The values of a problem file's expressions, and their operators, which behave as Python's do.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace aoe::t1 {

/// A division by zero, an overflow or the like. Unlike other errors, it depends on the values.
struct ArithmeticError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

inline constexpr std::size_t kLongestList = 1'000'000;
/// Throws `std::invalid_argument` if a list of that length would be too long.
void check_length(double length);

/// Immutable, and cheap to copy. A conversion to the wrong kind throws `std::invalid_argument`.
class Value {
 public:
  using List = std::vector<Value>;
  enum class Kind : std::uint8_t { Bool, Integer, Float, Text, List };

  Value() = default;
  explicit Value(bool truth) : held_(truth) {}
  explicit Value(std::int64_t integer) : held_(integer) {}
  explicit Value(double number) : held_(number) {}
  explicit Value(std::string text) : held_(std::make_shared<const std::string>(std::move(text))) {}
  explicit Value(List items) : held_(std::make_shared<const List>(std::move(items))) {}

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(held_.index()); }
  [[nodiscard]] bool is_number() const { return kind() <= Kind::Float; }
  /// A bool is an integer too.
  [[nodiscard]] bool is_integer() const { return kind() <= Kind::Integer; }

  [[nodiscard]] bool truth() const;
  /// Takes a float too, if that is whole.
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] const List& list() const;

  /// As a program or a macro gets it: a bool is 1 or 0, and text has no quotes.
  [[nodiscard]] std::string spelling() const;
  /// As Python prints it, for messages.
  [[nodiscard]] std::string repr() const;

  bool operator==(const Value& other) const;
  std::partial_ordering operator<=>(const Value& other) const;

 private:
  [[noreturn]] void refuse_as(const char* wanted) const;

  std::variant<bool, std::int64_t, double, std::shared_ptr<const std::string>,
               std::shared_ptr<const List>>
      held_;
};

Value add(const Value& a, const Value& b);
Value subtract(const Value& a, const Value& b);
Value multiply(const Value& a, const Value& b);
Value divide(const Value& a, const Value& b);
Value floor_divide(const Value& a, const Value& b);
Value modulo(const Value& a, const Value& b);
Value power(const Value& a, const Value& b);
Value shift_left(const Value& a, const Value& b);
Value shift_right(const Value& a, const Value& b);
/// `whole[index]`, which counts from the end if it is negative.
Value item_at(const Value& whole, const Value& index);
/// `part in whole`.
bool is_in(const Value& part, const Value& whole);

}  // namespace aoe::t1
