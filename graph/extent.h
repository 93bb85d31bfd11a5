// A size that is an expression over a model's named sizes.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "graph/tensor.h"

namespace aoe::graph {

/// A polynomial with integer coefficients, in a normal form, so equal ones compare equal.
/// Arithmetic and `evaluate` throw `std::invalid_argument` on an overflow.
class Extent {
 public:
  /// A symbol, or with a `dividend` the quotient ⌊dividend / divisor⌋.
  struct Factor {
    std::size_t symbol = 0;
    std::int64_t divisor = 1;
    std::shared_ptr<const Extent> dividend;

    std::strong_ordering operator<=>(const Factor& other) const;
    bool operator==(const Factor& other) const { return std::is_eq(*this <=> other); }
  };
  /// The coefficient of each product of factors. Those are sorted, and no coefficient is 0.
  using Terms = std::map<std::vector<Factor>, std::int64_t>;

  Extent(std::int64_t value = 0);  // NOLINT(google-explicit-constructor)
  explicit Extent(const Factor& factor) : terms_{{{factor}, 1}} {}
  static Extent symbol(std::size_t number) { return Extent(Factor{number}); }

  [[nodiscard]] const Terms& terms() const { return terms_; }
  [[nodiscard]] std::optional<std::int64_t> constant() const;
  /// Its number, if it is just a symbol.
  [[nodiscard]] std::optional<std::size_t> as_symbol() const;
  void collect_symbols(std::set<std::size_t>& into) const;
  /// Whether its form shows that it is at least 0 when all symbols are.
  [[nodiscard]] bool is_nonnegative() const;
  /// The greatest common divisor of its coefficients.
  [[nodiscard]] std::int64_t content() const;

  /// `symbols` has the value of each.
  [[nodiscard]] std::int64_t evaluate(std::span<const std::int64_t> symbols) const;
  [[nodiscard]] Extent substitute(const std::function<Extent(std::size_t)>& value_of) const;

  friend Extent operator+(Extent a, const Extent& b);
  friend Extent operator*(const Extent& a, const Extent& b);
  /// `divisor` is positive.
  friend Extent floor_divide(const Extent& dividend, std::int64_t divisor);
  /// Returns nothing unless the quotient is a polynomial.
  friend std::optional<Extent> exact_divide(Extent dividend, const Extent& divisor);
  std::strong_ordering operator<=>(const Extent& other) const;
  bool operator==(const Extent& other) const { return terms_ == other.terms_; }

 private:
  void add_term(const std::vector<Factor>& factors, std::int64_t coefficient);

  Terms terms_;
};

Extent floor_divide(const Extent& dividend, std::int64_t divisor);
inline Extent operator-(const Extent& a, const Extent& b) { return a + b * -1; }

using Extents = std::vector<Extent>;

Extent product_of(std::span<const Extent> extents);
Dims evaluate_all(std::span<const Extent> extents, std::span<const std::int64_t> symbols);

}  // namespace aoe::graph
