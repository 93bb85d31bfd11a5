#include "graph/extent.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <stdexcept>

namespace aoe::graph {
namespace {

[[noreturn]] void refuse_overflow() { throw std::invalid_argument("a size is too large"); }

std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) refuse_overflow();
  return sum;
}

std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) refuse_overflow();
  return product;
}

std::int64_t floor_quotient(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// The term of the highest degree. Multiplying by a term keeps it the leading one.
const Extent::Terms::value_type& leading_term(const Extent& extent) {
  return *std::ranges::max_element(extent.terms(), {},
                                   [](const auto& term) { return term.first.size(); });
}

}  // namespace

std::strong_ordering Extent::Factor::operator<=>(const Factor& other) const {
  if (divisor != other.divisor) return divisor <=> other.divisor;
  return dividend ? *dividend <=> *other.dividend : symbol <=> other.symbol;
}

std::strong_ordering Extent::operator<=>(const Extent& other) const {
  return terms_ <=> other.terms_;
}

Extent::Extent(std::int64_t value) { add_term({}, value); }

void Extent::add_term(const std::vector<Factor>& factors, std::int64_t coefficient) {
  std::int64_t& sum = terms_[factors];
  sum = checked_sum(sum, coefficient);
  if (sum == 0) terms_.erase(factors);
}

std::optional<std::int64_t> Extent::constant() const {
  if (terms_.empty()) return 0;
  if (!terms_.rbegin()->first.empty()) return std::nullopt;
  return terms_.begin()->second;
}

std::optional<std::size_t> Extent::as_symbol() const {
  if (terms_.size() != 1) return std::nullopt;
  const auto& [factors, coefficient] = *terms_.begin();
  if (coefficient != 1 || factors.size() != 1 || factors[0].dividend) return std::nullopt;
  return factors[0].symbol;
}

void Extent::collect_symbols(std::set<std::size_t>& into) const {
  for (const auto& [factors, coefficient] : terms_) {
    for (const Factor& factor : factors) {
      if (factor.dividend) {
        factor.dividend->collect_symbols(into);
      } else {
        into.insert(factor.symbol);
      }
    }
  }
}

bool Extent::is_nonnegative() const {
  // The normal form leaves no negative coefficient in a dividend.
  return std::ranges::all_of(terms_, [](const auto& term) { return term.second > 0; });
}

std::int64_t Extent::content() const {
  std::int64_t divisor = 0;
  for (const auto& [factors, coefficient] : terms_) divisor = std::gcd(divisor, coefficient);
  return divisor;
}

std::int64_t Extent::evaluate(std::span<const std::int64_t> symbols) const {
  std::int64_t sum = 0;
  for (const auto& [factors, coefficient] : terms_) {
    std::int64_t term = coefficient;
    for (const Factor& factor : factors) {
      term = checked_product(
          term, factor.dividend ? floor_quotient(factor.dividend->evaluate(symbols), factor.divisor)
                                : symbols[factor.symbol]);
    }
    sum = checked_sum(sum, term);
  }
  return sum;
}

Extent Extent::substitute(const std::function<Extent(std::size_t)>& value_of) const {
  Extent sum;
  for (const auto& [factors, coefficient] : terms_) {
    Extent term = coefficient;
    for (const Factor& factor : factors) {
      term = term * (factor.dividend
                         ? floor_divide(factor.dividend->substitute(value_of), factor.divisor)
                         : value_of(factor.symbol));
    }
    sum = std::move(sum) + term;
  }
  return sum;
}

Extent operator+(Extent a, const Extent& b) {
  for (const auto& [factors, coefficient] : b.terms_) a.add_term(factors, coefficient);
  return a;
}

Extent operator*(const Extent& a, const Extent& b) {
  // Repeated squaring in a small file could otherwise take for ever.
  constexpr std::size_t kMostTerms = 4096;
  constexpr std::size_t kMostFactors = 40;
  if (a.terms_.size() * b.terms_.size() > kMostTerms) refuse_overflow();
  Extent product;
  for (const auto& [left, x] : a.terms_) {
    for (const auto& [right, y] : b.terms_) {
      std::vector<Extent::Factor> factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      if (factors.size() > kMostFactors) refuse_overflow();
      product.add_term(factors, checked_product(x, y));
    }
  }
  return product;
}

// The normal form of a quotient has coefficients from 0 to divisor − 1 in its dividend, which share
// no factor with the divisor, and is not just another quotient.
Extent floor_divide(const Extent& dividend, std::int64_t divisor) {
  Extent whole;
  Extent varying;
  std::int64_t offset = 0;
  for (const auto& [factors, coefficient] : dividend.terms_) {
    whole.add_term(factors, floor_quotient(coefficient, divisor));
    const std::int64_t remainder =
        coefficient % divisor + (coefficient % divisor < 0 ? divisor : 0);
    if (factors.empty()) {
      offset = remainder;
    } else {
      varying.add_term(factors, remainder);
    }
  }
  if (varying.terms_.empty()) return whole;
  const std::int64_t common = std::gcd(varying.content(), divisor);
  for (auto& [factors, coefficient] : varying.terms_) coefficient /= common;
  offset /= common;
  divisor /= common;
  const auto& [factors, coefficient] = *varying.terms_.begin();
  if (varying.terms_.size() == 1 && coefficient == 1 && factors.size() == 1 &&
      factors[0].dividend) {
    const Extent::Factor& inner = factors[0];
    return whole + floor_divide(*inner.dividend + checked_product(offset, inner.divisor),
                                checked_product(divisor, inner.divisor));
  }
  return whole + Extent({0, divisor, std::make_shared<const Extent>(varying + offset)});
}

std::optional<Extent> exact_divide(Extent dividend, const Extent& divisor) {
  constexpr int kMostSteps = 64;
  if (divisor.terms_.empty()) return std::nullopt;
  const auto& [factors, coefficient] = leading_term(divisor);
  Extent quotient;
  for (int step = 0; step < kMostSteps; ++step) {
    if (dividend.terms_.empty()) return quotient;
    const auto& [own, multiple] = leading_term(dividend);
    if (!std::ranges::includes(own, factors) || (coefficient != -1 && multiple % coefficient != 0))
      break;
    std::vector<Extent::Factor> rest;
    std::ranges::set_difference(own, factors, std::back_inserter(rest));
    Extent term;
    term.add_term(rest, coefficient == -1 ? checked_product(multiple, -1) : multiple / coefficient);
    quotient = std::move(quotient) + term;
    dividend = dividend - term * divisor;
  }
  return std::nullopt;
}

Extent product_of(std::span<const Extent> extents) {
  return std::accumulate(extents.begin(), extents.end(), Extent(1), std::multiplies<>());
}

Dims evaluate_all(std::span<const Extent> extents, std::span<const std::int64_t> symbols) {
  Dims values;
  values.reserve(extents.size());
  for (const Extent& extent : extents) values.push_back(extent.evaluate(symbols));
  return values;
}

}  // namespace aoe::graph
