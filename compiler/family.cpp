#include "compiler/family.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace aoe::kernels {

search::Space bare_space_of(const std::shared_ptr<const Schedules>& family) {
  using search::Tiling;
  return {.knobs = family->knobs(),
          .valid = [family](const Tiling& tiling) { return family->valid(tiling); },
          .canonical = [family](Tiling tiling) { return family->canonical(std::move(tiling)); },
          .features = [family](const Tiling& tiling) { return family->features(tiling); }};
}

search::Space space_of(const std::shared_ptr<const Schedules>& family) {
  search::Space space = bare_space_of(family);
  for (search::Tiling start : family->starts()) {
    for (std::size_t i = 0; i < start.size(); ++i)
      start[i] = nearest_value(space.knobs[i], start[i]);
    start = family->canonical(std::move(start));
    if (space.contains(start) && std::ranges::find(space.starts, start) == space.starts.end()) {
      space.starts.push_back(std::move(start));
    }
  }
  return space;
}

std::int64_t nearest_value(const search::Knob& knob, std::int64_t wanted) {
  const auto above = std::ranges::lower_bound(knob.values, wanted);
  if (above == knob.values.end()) return knob.values.back();
  if (*above == wanted || above == knob.values.begin()) return *above;
  const std::int64_t below = *std::prev(above);
  const double middle = std::sqrt(static_cast<double>(below) * static_cast<double>(*above));
  return static_cast<double>(wanted) < middle ? below : *above;
}

std::vector<std::int64_t> ladder(std::int64_t least, std::int64_t most) {
  std::vector<std::int64_t> values;
  for (std::uint64_t value = 1; values.empty() || values.back() < most;
       value += std::max<std::uint64_t>(std::bit_floor(value) / 2, 1)) {
    if (std::cmp_greater_equal(value, least)) values.push_back(static_cast<std::int64_t>(value));
  }
  return values;
}

double balance(std::int64_t tasks, int threads) {
  return static_cast<double>(tasks) / static_cast<double>(ir::round_up(tasks, threads));
}

}  // namespace aoe::kernels
