// The expressions of a problem file: the part of Python that computes numbers, strings and lists.
// An expression can read only the names that it is given, and always ends.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "frontend/t1/value.h"

namespace aoe::t1 {

using Names = std::vector<std::string>;

/// Both methods throw `std::invalid_argument`, with a message that starts with `field` and the
/// text.
class Expression {
 public:
  Expression(std::string field, std::string text, const Names& names);

  /// `values` has one for each name. An `ArithmeticError` keeps its type.
  [[nodiscard]] Value evaluate(std::span<const Value> values) const;
  /// Also adds the number of list items that it made or visited to `work`.
  [[nodiscard]] Value evaluate(std::span<const Value> values, std::size_t& work) const;
  /// Like `evaluate`, for a whole number of at least `least`.
  [[nodiscard]] std::int64_t count(std::span<const Value> values, std::int64_t least = 1) const;

  [[nodiscard]] const std::string& text() const { return text_; }
  /// The positions of the names that it reads, ascending.
  [[nodiscard]] const std::vector<std::size_t>& reads() const { return reads_; }
  /// `cause`, behind the field and the text.
  [[nodiscard]] std::string explain(const std::string& cause) const;

  struct Frame;
  using Code = std::function<Value(Frame&)>;

 private:
  std::string field_;
  std::string text_;
  Code code_;
  std::vector<std::size_t> reads_;
};

}  // namespace aoe::t1
