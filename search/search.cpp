#include "search/search.h"

#include <stdexcept>
#include <utility>

#include "search/moves.h"
#include "search/strategy_table.h"

namespace aoe::search {
namespace {

/// Up to this many combinations, the search ends only after enumerating them all. Beyond it that
/// could take minutes, so the search ends when neither draws nor neighbours find anything new.
constexpr double kEnumerableSpace = 1 << 17;
constexpr std::size_t kDrawsBeforeEnumeration = 500;
constexpr std::size_t kDrawsBeforeEnd = 20'000;

}  // namespace

Search::Search(Space space, const StrategyOptions& options)
    : space_(std::move(space)), random_(options.seed), starts_(space_.starts) {
  if (starts_.empty()) throw std::logic_error("a space has no default tiling");
  starts_.insert(starts_.begin() + 1, options.extra_starts.begin(), options.extra_starts.end());
}

std::vector<Tiling> Search::ask(std::size_t count) {
  std::vector<Tiling> batch;
  const auto take = [&](Tiling tiling) {
    if (history_.mark_asked(tiling)) batch.push_back(std::move(tiling));
  };
  while (batch.size() < count && next_start_ < starts_.size()) {
    if (auto start = space_.normalize(std::move(starts_[next_start_++]))) take(*std::move(start));
  }
  if (batch.size() < count) {
    for (Tiling& tiling : propose(count - batch.size())) take(std::move(tiling));
  }
  while (batch.size() < count) {
    auto tiling = any_untried();
    if (!tiling) break;
    take(*std::move(tiling));
  }
  return batch;
}

void Search::tell(const Tiling& tiling, const Outcome& outcome) {
  // Do not normalise a tiling that was asked: a repairing `canonical` might change it again, away
  // from what was measured.
  const auto canonical = history_.knows(tiling) ? tiling : space_.normalize(tiling);
  if (canonical) history_.record(*canonical, outcome);
}

std::optional<Tiling> Search::any_untried() {
  const bool enumerable = combinations(space_) <= kEnumerableSpace;
  if (!draws_exhausted_) {
    if (auto tiling = draw_untried(enumerable ? kDrawsBeforeEnumeration : kDrawsBeforeEnd))
      return tiling;
    draws_exhausted_ = true;
  }
  return enumerable ? next_by_enumeration() : next_by_neighbours();
}

std::optional<Tiling> Search::draw_untried(std::size_t attempts) {
  for (std::size_t i = 0; i < attempts; ++i) {
    auto tiling = draw(space_, random_);
    if (tiling && !history_.knows(*tiling)) return tiling;
  }
  return std::nullopt;
}

std::optional<Tiling> Search::next_by_enumeration() {
  while (static_cast<double>(next_combination_) < combinations(space_)) {
    auto tiling = combination(space_, next_combination_++);
    if (tiling && !history_.knows(*tiling)) return tiling;
  }
  return std::nullopt;
}

std::optional<Tiling> Search::next_by_neighbours() {
  // Search around the default as well as around each trial, as there may be no trial yet.
  for (; next_centre_ <= history_.trials().size(); ++next_centre_) {
    const Tiling& centre =
        next_centre_ == 0 ? space_.default_tiling() : history_.trials()[next_centre_ - 1].tiling;
    for (Tiling& tiling : neighbours(space_, centre)) {
      if (!history_.knows(tiling)) return std::move(tiling);
    }
  }
  return std::nullopt;
}

std::unique_ptr<Strategy> make_random_search(Space space, const StrategyOptions& options) {
  return std::make_unique<Search>(std::move(space), options);
}

}  // namespace aoe::search
