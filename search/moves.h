// Sampling, mutating and enumerating tilings. Every tiling returned is canonical and valid.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "search/random.h"
#include "search/space.h"

namespace aoe::search {

/// The index of `value` in `knob.values`.
std::size_t position(const Knob& knob, std::int64_t value);
/// Whether it has more than two values, and their order means something.
bool is_ordered(const Knob& knob);
/// 0 counts as one.
bool is_power_of_two(std::int64_t value);

/// A somewhat higher or lower value: the next one, unless the knob has very many. At an end, the
/// direction turns. The knob must have two values.
std::int64_t nearby_value(const Knob& knob, std::int64_t value, bool higher, Random& random);
/// Any value but this one. The knob must have two values.
std::int64_t other_value(const Knob& knob, std::int64_t value, Random& random);

/// One uniform sample of all combinations; nothing if it breaks a constraint.
std::optional<Tiling> draw(const Space& space, Random& random);
/// Up to `count` valid samples, from a bounded number of draws.
std::vector<Tiling> draw_many(const Space& space, std::size_t count, Random& random);

/// Gives one knob another value, often a nearby one, and returns that knob. The constraints are
/// left to `repair`.
std::size_t mutate(const Space& space, Tiling& tiling, Random& random);
/// The tiling if it is valid, or else one close by that has the same value for the knob `kept`.
std::optional<Tiling> repair(const Space& space, const Tiling& tiling, std::size_t kept,
                             Random& random);

/// The tilings that differ from `centre` in one knob.
std::vector<Tiling> neighbours(const Space& space, const Tiling& centre);
/// The same, except that a knob with very many values gives a sample of them, which may repeat one.
std::vector<Tiling> sample_neighbours(const Space& space, const Tiling& centre, Random& random);

/// The number of combinations, valid or not. It can exceed any integer.
double combinations(const Space& space);
/// The combination with this number, from 0; nothing if it breaks a constraint.
std::optional<Tiling> combination(const Space& space, std::size_t number);

}  // namespace aoe::search
