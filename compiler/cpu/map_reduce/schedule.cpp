#include "compiler/cpu/map_reduce/schedule.h"

#include <algorithm>

#include "compiler/ir/expr.h"

namespace aoe::kernels::map_reduce {

using ir::ceil_div;

Schedule::Schedule(const Chain& chain, const Choices& wanted) : choices(wanted) {
  // Longer float32 sums drift, so they are split whatever the knob says.
  constexpr std::int64_t kMostTerms = 4096;

  const bool banded = wanted.band > 0;
  choices.jam = std::min(wanted.jam, chain.units(chain.held.back()));
  choices.unroll = banded ? 1 : std::min(wanted.unroll, chain.units(chain.swept.back()));
  for (const std::size_t axis : chain.held) {
    tile_grid.push_back(ceil_div(chain.units(axis), axis == chain.held.back() ? choices.jam : 1));
    tiles *= tile_grid.back();
  }
  tiles_per_block = banded ? tiles : ceil_div(tiles, wanted.blocks);
  choices.blocks = ceil_div(tiles, tiles_per_block);

  std::int64_t parts = wanted.parts;
  if (chain.reduces()) {
    const std::int64_t most = kMostTerms * std::max(choices.unroll, choices.band);
    parts = std::max(parts, ceil_div(chain.units(chain.swept), most));
  }
  choices.parts = 1;
  for (const std::size_t axis : chain.swept) {
    const std::int64_t units =
        ir::round_up(ceil_div(chain.units(axis), ceil_div(parts, choices.parts)),
                     axis == chain.swept.back() ? choices.unroll : 1);
    part_size.push_back(units * chain.unit(axis));
    part_grid.push_back(ceil_div(chain.units(axis), units));
    part_units *= std::min(units, chain.units(axis));
    choices.parts *= part_grid.back();
    if (units > 1) parts = choices.parts;
  }

  const bool reuses =
      std::ranges::any_of(chain.passes, [](const Pass& pass) { return !pass.reused.empty(); });
  choices.cache = wanted.cache && reuses && choices.parts == 1 && !banded;
  if (wanted.prefetch == Prefetch::Tile && (tiles_per_block == 1 || choices.parts > 1 || banded)) {
    choices.prefetch = Prefetch::None;
  }
}

}  // namespace aoe::kernels::map_reduce
