#include "compiler/cpu/map_reduce/schedule.h"

#include <algorithm>

#include "compiler/ir/expr.h"

namespace aoe::compiler::cpu::map_reduce {

using ir::ceil_div;

MapReduceSchedule::MapReduceSchedule(const Chain& chain, const ChainKnobs& wanted)
    : settings(wanted) {
  const bool banded = wanted.band > 0;
  settings.jam = std::min(wanted.jam, chain.units(chain.outer_axes.back()));
  settings.unroll = banded ? 1 : std::min(wanted.unroll, chain.units(chain.pass_axes.back()));
  for (const std::size_t axis : chain.outer_axes) {
    tile_grid.push_back(
        ceil_div(chain.units(axis), axis == chain.outer_axes.back() ? settings.jam : 1));
    tiles *= tile_grid.back();
  }
  tiles_per_block = banded ? tiles : ceil_div(tiles, wanted.blocks);
  settings.blocks = ceil_div(tiles, tiles_per_block);

  std::int64_t parts = wanted.parts;
  const auto has_sum = [&](const Pass& pass) {
    return std::ranges::any_of(pass.reductions,
                               [&](graph::ValueId id) { return chain.is_sum(id); });
  };
  if (std::ranges::any_of(chain.passes, has_sum)) {
    const std::int64_t most = kMaxTerms * std::max(settings.unroll, settings.band);
    parts = std::max(parts, ceil_div(chain.units(chain.pass_axes), most));
  }
  settings.parts = 1;
  for (const std::size_t axis : chain.pass_axes) {
    const std::int64_t units =
        ir::round_up(ceil_div(chain.units(axis), ceil_div(parts, settings.parts)),
                     axis == chain.pass_axes.back() ? settings.unroll : 1);
    part_size.push_back(units * chain.unit(axis));
    part_grid.push_back(ceil_div(chain.units(axis), units));
    part_units *= std::min(units, chain.units(axis));
    settings.parts *= part_grid.back();
    if (units > 1) parts = settings.parts;
  }

  const bool reuses =
      std::ranges::any_of(chain.passes, [](const Pass& pass) { return !pass.reused.empty(); });
  settings.cache = wanted.cache && reuses && settings.parts == 1 && !banded;
  if (wanted.prefetch == Prefetch::Tile && (tiles_per_block == 1 || settings.parts > 1 || banded)) {
    settings.prefetch = Prefetch::None;
  }
}

}  // namespace aoe::compiler::cpu::map_reduce
