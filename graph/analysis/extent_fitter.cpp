#include "graph/analysis/extent_fitter.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace aoe::graph {
namespace {

/// Wide enough for the product of two sizes.
__extension__ using Wide = __int128;

/// Finds whole a, b and c with values = a·x + b·y + c.
std::optional<Dims> solve_linear(const Dims& values, const Dims& x, const Dims& y) {
  const auto step = [](const Dims& all, std::size_t i) { return Wide{all[i]} - all[0]; };
  const auto confirmed = [&](Wide a, Wide b) -> std::optional<Dims> {
    const Wide c = values[0] - a * x[0] - b * y[0];
    const auto small = [](Wide number) { return -kMaxElements < number && number < kMaxElements; };
    if (!small(a) || !small(b) || !small(c)) return std::nullopt;
    for (std::size_t i = 1; i < values.size(); ++i) {
      if (step(values, i) != a * step(x, i) + b * step(y, i)) return std::nullopt;
    }
    return Dims{static_cast<std::int64_t>(a), static_cast<std::int64_t>(b),
                static_cast<std::int64_t>(c)};
  };
  for (std::size_t i = 1; i < values.size(); ++i) {
    if (&x == &y && step(x, i) != 0) return confirmed(step(values, i) / step(x, i), 0);
    for (std::size_t j = 1; j < i; ++j) {
      const Wide determinant = step(x, i) * step(y, j) - step(x, j) * step(y, i);
      if (determinant == 0) continue;
      return confirmed((step(values, i) * step(y, j) - step(values, j) * step(y, i)) / determinant,
                       (step(x, i) * step(values, j) - step(x, j) * step(values, i)) / determinant);
    }
  }
  return std::nullopt;
}

}  // namespace

Dims ExtentFitter::values_of(const Extent& extent) const {
  Dims values;
  for (const Dims& point : points_) values.push_back(extent.evaluate(point));
  return values;
}

void ExtentFitter::add_known(const Extent& extent) {
  Dims values = values_of(extent);
  // A size that is 1 at every point would divide everything.
  if (std::ranges::min(values) < 1 || std::ranges::max(values) == std::ranges::min(values)) return;
  if (std::ranges::count(known_, values, &Known::values) == 0)
    known_.push_back({extent, std::move(values)});
}

void ExtentFitter::add(const Extent& size) {
  if (size.constant() || !fitted_.try_emplace(values_of(size), size).second) return;
  if (size.terms().size() > 1) add_known(exact_divide(size, size.content()).value_or(size));
  for (const auto& [factors, coefficient] : size.terms()) {
    for (const Extent::Factor& factor : factors) add_known(Extent(factor));
  }
}

std::optional<Extent> ExtentFitter::factorise(const Dims& values, std::size_t first,
                                              const std::vector<Known>& terms, bool two) const {
  if (std::ranges::min(values) == std::ranges::max(values)) return values[0];
  for (std::size_t k = first; k < known_.size(); ++k) {
    const Dims& divisors = known_[k].values;
    if (!std::ranges::equal(values, divisors, std::not_fn(std::modulus<>()))) continue;
    Dims rest(values.size());
    std::ranges::transform(values, divisors, rest.begin(), std::divides<>());
    if (const auto found = factorise(rest, k, terms, two)) return *found * known_[k].extent;
  }
  for (std::size_t i = 0; i < terms.size(); ++i) {
    for (std::size_t j = two ? 0 : i; j <= i; ++j) {
      if (const auto found = solve_linear(values, terms[i].values, terms[j].values))
        return terms[i].extent * (*found)[0] + terms[j].extent * (*found)[1] + (*found)[2];
    }
  }
  return std::nullopt;
}

std::optional<Extent> ExtentFitter::fit(const Dims& values) {
  constexpr std::size_t kMostTerms = 600;
  if (const auto earlier = fitted_.find(values); earlier != fitted_.end()) return earlier->second;
  std::optional<Extent> found = factorise(values, 0, known_, false);
  if (!found) {
    std::vector<Known> terms = known_;
    for (std::size_t i = 0; i < known_.size() && terms.size() < kMostTerms; ++i) {
      for (std::size_t j = 0; j <= i; ++j) {
        const auto product = [&](std::int64_t a, std::int64_t b) { return Wide{a} * b; };
        if (product(std::ranges::max(known_[i].values), std::ranges::max(known_[j].values)) >
            kMaxElements) {
          continue;
        }
        const Extent term = known_[i].extent * known_[j].extent;
        terms.push_back({term, values_of(term)});
      }
    }
    found = factorise(values, 0, terms, true);
    // The offsets of a concat's parts are each the one before plus a part.
    if (found) add(*found);
  }
  if (found) fitted_.emplace(values, *found);
  return found;
}

}  // namespace aoe::graph
