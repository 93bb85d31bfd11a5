#include "search/moves.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace aoe::search {
namespace {

constexpr double kNearbyShare = 0.5;
constexpr int kRepairAttempts = 6;
constexpr std::size_t kDrawsPerTiling = 8;
constexpr std::size_t kValuesPerKnob = 40;

/// Adds the tiling that `centre` becomes with another value of the knob `k`, if that is valid.
void add_neighbour(const Space& space, const Tiling& centre, std::size_t k, std::int64_t value,
                   std::vector<Tiling>& found) {
  if (value == centre[k]) return;
  Tiling moved = centre;
  moved[k] = value;
  auto neighbour = space.normalize(std::move(moved));
  if (neighbour && *neighbour != centre) found.push_back(*std::move(neighbour));
}

}  // namespace

std::size_t position(const Knob& knob, std::int64_t value) {
  return static_cast<std::size_t>(std::ranges::lower_bound(knob.values, value) -
                                  knob.values.begin());
}

bool is_ordered(const Knob& knob) { return knob.labels.empty() && knob.values.size() > 2; }

bool is_power_of_two(std::int64_t value) {
  return std::popcount(static_cast<std::uint64_t>(value)) <= 1;
}

std::int64_t nearby_value(const Knob& knob, std::int64_t value, bool higher, Random& random) {
  const std::size_t last = knob.values.size() - 1;
  const std::size_t at = position(knob, value);
  // Among many values, steps of every order of magnitude are equally likely.
  const std::size_t step =
      last < kValuesPerKnob ? 1 : std::size_t{1} << random.below(std::bit_width(last / 4));
  const bool up = at == 0 || (higher && at < last);
  return knob.values[up ? std::min(at + step, last) : at - std::min(step, at)];
}

std::int64_t other_value(const Knob& knob, std::int64_t value, Random& random) {
  const std::size_t size = knob.values.size();
  return knob.values[(position(knob, value) + 1 + random.below(size - 1)) % size];
}

std::optional<Tiling> draw(const Space& space, Random& random) {
  Tiling tiling;
  tiling.reserve(space.knobs.size());
  for (const Knob& knob : space.knobs) {
    tiling.push_back(knob.values[random.below(knob.values.size())]);
  }
  return space.normalize(std::move(tiling));
}

std::vector<Tiling> draw_many(const Space& space, std::size_t count, Random& random) {
  std::vector<Tiling> tilings;
  for (std::size_t i = 0; i < count * kDrawsPerTiling && tilings.size() < count; ++i) {
    if (auto tiling = draw(space, random)) tilings.push_back(*std::move(tiling));
  }
  return tilings;
}

std::size_t mutate(const Space& space, Tiling& tiling, Random& random) {
  const auto is_free = [](const Knob& knob) { return knob.values.size() > 1; };
  if (std::ranges::none_of(space.knobs, is_free)) return 0;
  std::size_t k = random.below(tiling.size());
  while (!is_free(space.knobs[k])) k = random.below(tiling.size());
  const Knob& knob = space.knobs[k];
  tiling[k] = is_ordered(knob) && random.chance(kNearbyShare)
                  ? nearby_value(knob, tiling[k], random.chance(0.5), random)
                  : other_value(knob, tiling[k], random);
  return k;
}

std::optional<Tiling> repair(const Space& space, const Tiling& tiling, std::size_t kept,
                             Random& random) {
  std::optional<Tiling> repaired = space.normalize(tiling);
  for (int attempt = 0; !repaired && attempt < kRepairAttempts; ++attempt) {
    Tiling nearby = tiling;
    mutate(space, nearby, random);
    if (attempt >= kRepairAttempts / 2) mutate(space, nearby, random);
    nearby[kept] = tiling[kept];
    repaired = space.normalize(std::move(nearby));
  }
  return repaired;
}

std::vector<Tiling> neighbours(const Space& space, const Tiling& centre) {
  std::vector<Tiling> found;
  for (std::size_t k = 0; k < centre.size(); ++k) {
    for (const std::int64_t value : space.knobs[k].values) {
      add_neighbour(space, centre, k, value, found);
    }
  }
  return found;
}

std::vector<Tiling> sample_neighbours(const Space& space, const Tiling& centre, Random& random) {
  std::vector<Tiling> found;
  for (std::size_t k = 0; k < centre.size(); ++k) {
    const Knob& knob = space.knobs[k];
    const std::size_t size = knob.values.size();
    const auto add = [&](std::int64_t value) { add_neighbour(space, centre, k, value, found); };
    if (size <= kValuesPerKnob) {
      std::ranges::for_each(knob.values, add);
      continue;
    }
    // Steps that double in length, and as many values from anywhere.
    const std::size_t at = position(knob, centre[k]);
    for (std::size_t step = 1; step < size; step *= 2) {
      if (step <= at) add(knob.values[at - step]);
      if (at + step < size) add(knob.values[at + step]);
      add(other_value(knob, centre[k], random));
    }
    // No step and no draw is likely to meet a power of two.
    for (std::int64_t power = 1; power <= knob.values.back() / 2;) {
      power *= 2;
      if (std::ranges::binary_search(knob.values, power)) add(power);
    }
  }
  return found;
}

double combinations(const Space& space) {
  double count = 1;
  for (const Knob& knob : space.knobs) count *= static_cast<double>(knob.values.size());
  return count;
}

std::optional<Tiling> combination(const Space& space, std::size_t number) {
  Tiling tiling;
  tiling.reserve(space.knobs.size());
  for (const Knob& knob : space.knobs) {
    tiling.push_back(knob.values[number % knob.values.size()]);
    number /= knob.values.size();
  }
  return space.normalize(std::move(tiling));
}

}  // namespace aoe::search
