#include "compiler/family.h"

#include <algorithm>
#include <utility>

namespace aoe::compiler {

search::Space space_without_starts(const std::shared_ptr<const Family>& family) {
  using search::Tiling;
  return {.knobs = family->knobs(),
          .valid = [family](const Tiling& tiling) { return family->valid(tiling); },
          .canonical = [family](Tiling tiling) { return family->canonical(std::move(tiling)); },
          .features = [family](const Tiling& tiling) { return family->features(tiling); },
          .later_starts = [family] { return family->later_starts(); }};
}

search::Space space_of(const std::shared_ptr<const Family>& family) {
  search::Space space = space_without_starts(family);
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

}  // namespace aoe::compiler
