#include "search/space.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "support/text.h"

namespace aoe::search {
namespace {

std::string format_value(const Knob& knob, std::int64_t value) {
  const bool labelled = value >= 0 && std::cmp_less(value, knob.labels.size());
  return labelled ? knob.labels[static_cast<std::size_t>(value)] : std::to_string(value);
}

std::optional<std::int64_t> parse_value(const Knob& knob, std::string_view text) {
  if (!knob.labels.empty()) {
    const auto label = std::ranges::find(knob.labels, text);
    if (label == knob.labels.end()) return std::nullopt;
    return label - knob.labels.begin();
  }
  return support::parse_integer<std::int64_t>(text);
}

struct ParsedTiling {
  Tiling tiling;
  bool well_formed = true;
};

/// The default, overwritten by each readable "name=value" of the text.
ParsedTiling read_over_default(const Space& space, std::string_view text) {
  ParsedTiling parsed{space.default_tiling()};
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(text.size(), word.size() + 1));
    if (word.empty()) continue;
    const std::size_t equals = word.find('=');
    if (equals == std::string_view::npos) {
      parsed.well_formed = false;
      continue;
    }
    for (std::size_t k = 0; k < space.knobs.size(); ++k) {
      if (space.knobs[k].name != word.substr(0, equals)) continue;
      const auto value = parse_value(space.knobs[k], word.substr(equals + 1));
      parsed.well_formed = parsed.well_formed && value.has_value();
      parsed.tiling[k] = value.value_or(parsed.tiling[k]);
    }
  }
  return parsed;
}

/// Sizes are compared by ratio: 4 is further from 8 than 60 is from 64.
double distance(const Knob& knob, std::int64_t a, std::int64_t b) {
  // A choice, such as the algorithm, outweighs any plausible change of sizes.
  constexpr double kOtherChoice = 4;
  if (!knob.labels.empty()) return a == b ? 0 : kOtherChoice;
  return std::abs(std::asinh(static_cast<double>(a)) - std::asinh(static_cast<double>(b)));
}

/// The valid tiling nearest to `wanted` among those offered so far.
class Nearest {
 public:
  Nearest(const Space& space, Tiling wanted) : space_(space), wanted_(std::move(wanted)) {}

  void offer(const Tiling& tiling) {
    double total = 0;
    for (std::size_t k = 0; k < tiling.size(); ++k) {
      total += distance(space_.knobs[k], tiling[k], wanted_[k]);
    }
    if (total >= distance_ || !space_.normalize(tiling)) return;
    distance_ = total;
    tiling_ = tiling;
  }

  /// Offers every tiling that differs from `centre` in one knob.
  void offer_around(Tiling centre) {
    for (std::size_t k = 0; k < centre.size(); ++k) {
      const std::int64_t kept = centre[k];
      for (const std::int64_t value : space_.knobs[k].values) {
        centre[k] = value;
        offer(centre);
      }
      centre[k] = kept;
    }
  }

  [[nodiscard]] const Tiling& tiling() const { return tiling_; }

 private:
  const Space& space_;
  Tiling wanted_;
  Tiling tiling_;
  double distance_ = std::numeric_limits<double>::infinity();
};

bool has_values(const Space& space, const Tiling& tiling) {
  return std::ranges::equal(space.knobs, tiling, [](const Knob& knob, std::int64_t value) {
    return std::ranges::binary_search(knob.values, value);
  });
}

}  // namespace

bool Space::contains(const Tiling& tiling) const {
  return has_values(*this, tiling) && (!valid || valid(tiling));
}

std::optional<Tiling> Space::normalize(Tiling tiling) const {
  if (!has_values(*this, tiling)) return std::nullopt;
  if (canonical) tiling = canonical(std::move(tiling));
  if (!contains(tiling)) return std::nullopt;
  return tiling;
}

std::string format_tiling(const Space& space, const Tiling& tiling) {
  std::string text;
  for (std::size_t k = 0; k < space.knobs.size(); ++k) {
    const Knob& knob = space.knobs[k];
    text += fmt::format("{}{}={}", k == 0 ? "" : " ", knob.name, format_value(knob, tiling.at(k)));
  }
  return text;
}

std::optional<Tiling> parse_tiling(const Space& space, std::string_view text) {
  ParsedTiling parsed = read_over_default(space, text);
  if (!parsed.well_formed) return std::nullopt;
  return space.normalize(std::move(parsed.tiling));
}

Tiling refit_tiling(const Space& space, std::string_view text) {
  Tiling wanted = read_over_default(space, text).tiling;
  for (std::size_t k = 0; k < wanted.size(); ++k) {
    const Knob& knob = space.knobs[k];
    const std::int64_t value = wanted[k];
    if (!knob.labels.empty() && !std::ranges::binary_search(knob.values, value)) {
      wanted[k] = space.default_tiling()[k];
      continue;
    }
    wanted[k] = std::ranges::min(knob.values, {},
                                 [&](std::int64_t other) { return distance(knob, other, value); });
  }
  if (auto fitted = space.normalize(wanted)) return *std::move(fitted);

  Nearest nearest{space, wanted};
  nearest.offer_around(wanted);
  for (const Tiling& start : space.starts) nearest.offer(start);
  for (Tiling reached; reached != nearest.tiling();) {
    reached = nearest.tiling();
    nearest.offer_around(reached);
  }
  return space.normalize(nearest.tiling()).value_or(space.default_tiling());
}

}  // namespace aoe::search
