#include "converter/regions/size_solver.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "graph/analysis/extent_fitter.h"

namespace aoe::regions {
namespace {

constexpr std::int64_t kLeastSampledSize = 3;

std::set<std::size_t> symbols_in(const Extent& extent) {
  std::set<std::size_t> symbols;
  extent.collect_symbols(symbols);
  return symbols;
}

/// Solves `difference` = 0 for its latest symbol.
std::optional<std::pair<std::size_t, Extent>> solve_for_latest(const Extent& difference) {
  const std::size_t latest = *symbols_in(difference).rbegin();
  const auto term = difference.terms().find({{latest}});
  if (term == difference.terms().end()) return std::nullopt;
  const auto value = exact_divide(Extent::symbol(latest) * term->second - difference, term->second);
  if (!value || symbols_in(*value).contains(latest)) return std::nullopt;
  return std::pair{latest, *value};
}

/// Whether the points (x, y) lie on one line.
bool are_collinear(const Dims& x, const Dims& y) {
  for (std::size_t i = 1; i < x.size(); ++i) {
    for (std::size_t j = 1; j < i; ++j) {
      const auto step = [](const Dims& all, std::size_t k) {
        return static_cast<long double>(all[k] - all[0]);
      };
      if (step(x, i) * step(y, j) != step(x, j) * step(y, i)) return false;
    }
  }
  return true;
}

/// Counts the ways in which some points could mislead a fit.
class Ambiguities {
 public:
  explicit Ambiguities(const Extents& sizes) {
    std::set<Extent> factors;
    for (const Extent& size : sizes) {
      if (size.constant()) continue;
      sizes_.insert(size);
      size.collect_symbols(symbols);
      for (const auto& term : size.terms()) {
        for (const Extent::Factor& factor : term.first) factors.emplace(factor);
      }
    }
    for (const std::size_t symbol : symbols) factors.insert(Extent::symbol(symbol));
    factors_.assign(factors.begin(), factors.end());
    for (std::size_t i = 0; i < factors_.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        if (symbols_in(factors_[i]) == symbols_in(factors_[j])) related_.emplace_back(i, j);
      }
    }
  }

  /// The sizes that do not vary, and then the pairs of factors that follow each other.
  [[nodiscard]] std::pair<int, int> count(const std::vector<Dims>& points) const {
    const auto values = [&](const Extent& extent) {
      Dims all;
      for (const Dims& point : points) all.push_back(extent.evaluate(point));
      return all;
    };
    std::pair<int, int> counts;
    for (const Extent& size : sizes_) {
      const auto [least, most] = std::ranges::minmax(values(size));
      counts.first += int{least == most || least < 2};
    }
    for (const auto& [i, j] : related_)
      counts.second += int{are_collinear(values(factors_[i]), values(factors_[j]))};
    return counts;
  }

  std::set<std::size_t> symbols;

 private:
  std::set<Extent> sizes_;
  Extents factors_;
  std::vector<std::pair<std::size_t, std::size_t>> related_;
};

}  // namespace

SizeSolver::SizeSolver()
    : symbols_(std::make_shared<std::vector<runtime::om::Symbol>>()),
      points_(graph::kFittingPoints) {}

Extent SizeSolver::add_symbol(runtime::om::Symbol symbol) {
  symbols_->push_back(std::move(symbol));
  return Extent::symbol(symbols_->size() - 1);
}

Extent SizeSolver::resolve(const Extent& extent) const {
  if (solved_.empty() || extent.constant()) return extent;
  return extent.substitute([&](std::size_t symbol) {
    const auto found = solved_.find(symbol);
    return found == solved_.end() ? Extent::symbol(symbol) : resolve(found->second);
  });
}

Extents SizeSolver::resolve(const Extents& extents) const {
  Extents resolved;
  for (const Extent& extent : extents) resolved.push_back(resolve(extent));
  return resolved;
}

void SizeSolver::collect_symbols(const Extent& extent, std::set<std::size_t>& into) const {
  for (const std::size_t symbol : symbols_in(extent)) {
    if (into.insert(symbol).second && solved_.contains(symbol))
      collect_symbols(solved_.at(symbol), into);
  }
}

bool SizeSolver::is_nonnegative(const Extent& extent) const {
  const Extent resolved = resolve(extent);
  if (resolved.is_nonnegative()) return true;
  if (resolved.constant()) return false;
  return std::ranges::any_of(sizes_, [&](const Extent& size) {
    return !size.is_nonnegative() && (resolved - size).is_nonnegative();
  });
}

Dims SizeSolver::typical_point() const {
  Dims point;
  for (const runtime::om::Symbol& symbol : *symbols_) point.push_back(symbol.typical);
  complete(point);
  return point;
}

std::int64_t SizeSolver::typical(const Extent& extent) const {
  const auto value_of = [&](std::size_t symbol) { return (*symbols_)[symbol].typical; };
  return resolve(extent).substitute(value_of).constant().value_or(0);
}

bool SizeSolver::holds(const Constraint& constraint, const Dims& point) {
  const std::int64_t value = constraint.value.evaluate(point);
  return constraint.is_zero ? value == 0 : value >= 0;
}

void SizeSolver::complete(Dims& point) const {
  for (const auto& [symbol, value] : solved_) point[symbol] = value.evaluate(point);
}

std::int64_t SizeSolver::draw(std::size_t symbol, int effort) {
  const auto below = [&](std::int64_t count) {
    return static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(count));
  };
  // More effort tries larger sizes, and multiples of powers of two, which strided networks need.
  const std::int64_t least = std::clamp<std::int64_t>((*symbols_)[symbol].typical, 16, 256)
                             << below(1 + std::min(effort / 16, 10));
  const std::int64_t size = least + below(least);
  // A model's fixed sizes are mostly multiples of 4, and an open one should equal none of them.
  if (effort == 0) return size % 4 == 0 ? size + 1 : size;
  const std::int64_t step = std::int64_t{1} << below(8);
  return (size + step - 1) / step * step;
}

bool SizeSolver::repair(Dims& point) {
  constexpr int kMostEffort = 1000;
  try {
    for (int effort = 0; effort < kMostEffort; ++effort) {
      complete(point);
      const auto broken = std::ranges::find_if(
          constraints_, [&](const Constraint& one) { return !holds(one, point); });
      if (broken == constraints_.end()) return true;
      for (const std::size_t symbol : symbols_in(resolve(broken->value)))
        point[symbol] = draw(symbol, effort);
    }
  } catch (const std::invalid_argument&) {
    return false;  // The sizes overflow.
  }
  return false;
}

bool SizeSolver::repair_all() {
  std::vector<Dims> repaired = points();
  if (!std::ranges::all_of(repaired, [&](Dims& point) { return repair(point); })) return false;
  points_ = std::move(repaired);
  return true;
}

const std::vector<Dims>& SizeSolver::points() {
  for (Dims& point : points_) {
    while (point.size() < symbols_->size()) point.push_back(draw(point.size(), 0));
  }
  return points_;
}

bool SizeSolver::note_size(const Extent& size) {
  const Extent resolved = resolve(size);
  if (resolved.constant() || sizes_.contains(resolved)) return true;
  constraints_.push_back({resolved - kLeastSampledSize});
  const auto fits = [&](const Dims& point) { return holds(constraints_.back(), point); };
  if (!std::ranges::all_of(points(), fits) && !repair_all()) {
    constraints_.pop_back();
    return false;
  }
  sizes_.insert(resolved);
  return true;
}

bool SizeSolver::equate(const Extent& a, const Extent& b) {
  const Extent difference = resolve(a - b);
  if (difference.constant()) return difference == 0;
  const auto solution = solve_for_latest(difference);
  if (!solution) {
    constraints_.push_back({difference, true});
    if (repair_all()) return true;
    constraints_.pop_back();
    return false;
  }
  const std::vector<Constraint> before = constraints_;
  solved_.insert(*solution);
  // A size that has become a constant may be small.
  std::erase_if(constraints_, [&](const Constraint& one) {
    return !one.is_zero && resolve(one.value).constant();
  });
  if (repair_all()) return true;
  solved_.erase(solution->first);
  constraints_ = before;
  return false;
}

bool SizeSolver::separate(const Extents& sizes, bool anew) {
  constexpr std::size_t kMostTries = 240;
  const Ambiguities ambiguities(resolve(sizes));
  std::pair<int, int> least = ambiguities.count(points());
  for (std::size_t attempt = 0; attempt < kMostTries; ++attempt) {
    const bool forced = anew && attempt < points_.size();
    if (!forced && least == std::pair{0, 0}) break;
    std::vector<Dims> tried = points_;
    Dims& point = tried[attempt % tried.size()];
    const int effort = attempt < kMostTries / 4 ? 0 : static_cast<int>(attempt % 2 * attempt / 4);
    for (const std::size_t symbol : ambiguities.symbols) point[symbol] = draw(symbol, effort);
    if (!repair(point)) continue;
    if (const auto counts = ambiguities.count(tried); forced || counts < least) {
      least = counts;
      points_ = std::move(tried);
    }
  }
  return least.first == 0;
}

}  // namespace aoe::regions
