#include "compiler/cpu/contraction/winograd/blocks.h"

#include <algorithm>

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::ceil_div;

BlockedExtent cut(std::int64_t extent, std::int64_t scale, std::int64_t wanted,
                  std::int64_t multiple, std::int64_t blocks_multiple = 1) {
  std::int64_t blocks = ceil_div(extent, std::max<std::int64_t>(wanted / scale, 1));
  if (blocks > 1) blocks = ir::round_up(blocks, blocks_multiple);
  return {extent, std::min(ir::round_up(ceil_div(extent, blocks), multiple), extent), scale};
}

std::int64_t largest_divisor(std::int64_t number, std::int64_t limit) {
  std::int64_t divisor = std::clamp<std::int64_t>(limit, 1, number);
  while (number % divisor != 0) --divisor;
  return divisor;
}

/// Cuts a volume's tiles into equal blocks of at most `wanted`, in units of one plane of a slab. It
/// prefers thin slabs, because a block of more planes shares more of the data's transforms.
BlockedExtent cut_volume(const TiledImage& tiled, std::int64_t planes, std::int64_t wanted) {
  const std::int64_t size = largest_divisor(planes, wanted / tiled.tiles_per_band);
  const std::int64_t slab = largest_divisor(tiled.bands(), wanted / tiled.tiles_per_band / size);
  return {tiled.bands() / slab * planes, size, slab * tiled.tiles_per_band};
}

}  // namespace

Winograd::Blocks::Blocks(const Winograd& conv, const ContractionSchedule& schedule,
                         const Target& target, bool for_any_size) {
  const std::int64_t lanes = target.chip.lanes();
  const auto& [a, b, c] = conv.tensors_;
  tile_vectors = std::min(schedule.vectors, ceil_div(c.type.shape[1], lanes));
  const std::int64_t panel = tile_vectors * lanes;
  columns = cut(c.type.shape[1], 1, schedule.column_block, panel);
  column_tasks = schedule.hold_rows != 0 ? 1 : columns.blocks();
  const bool even = column_tasks * schedule.split % target.threads == 0;
  rows = cut(c.bands(), c.tiles_per_band, schedule.row_block, conv.weight_gradient_ ? lanes : 1,
             even ? 1 : target.threads);
  depth = cut(b.bands(), b.tiles_per_band, schedule.depth_block, conv.weight_gradient_ ? 1 : lanes,
              schedule.split);
  BlockedExtent& bands = conv.weight_gradient_ ? depth : rows;
  if (conv.volume()) {
    bands = cut_volume(a, conv.planes_.windows,
                       conv.weight_gradient_ ? schedule.depth_block : schedule.row_block);
    slab_bands = bands.scale / a.tiles_per_band;
  }
  tile_rows = std::min(schedule.rows, rows.size * rows.scale);
  row_tasks = rows.blocks();
  if (c.open) {
    const std::int64_t tiles = conv.extents()[0];
    tile_rows = std::min(schedule.rows, tiles);
    const auto counts = block_counts(open_grid(ceil_div(tiles, tile_rows), schedule, target));
    row_tasks = counts[0];
    column_tasks = counts[1];
    const std::int64_t largest = most_tiles(ceil_div(schedule.row_block, tile_rows), true);
    rows = {tiles, for_any_size ? largest * tile_rows : ceil_div(tiles, row_tasks)};
  }
  if (b.open) {
    const std::int64_t tiles = conv.extents()[2];
    depth = cut(tiles, 1, schedule.depth_block, 1, schedule.split);
  }
  hoisted = depth.blocks() == 1 && !b.open;

  const std::int64_t points = a.points();
  const BlockedExtent& channels = conv.weight_gradient_ ? rows : depth;
  const std::int64_t panels = ceil_div(columns.size, panel);
  layouts = {PointLayout{points, 1, bands.size * bands.scale, ir::round_up(channels.size, lanes)},
             PointLayout{points, panels, depth.size * depth.scale, panel},
             PointLayout{points, panels, rows.size * rows.scale, panel}};
  layouts.at(conv.data_slot()).tiles += conv.planes_.reach() * bands.scale;
  layouts.at(conv.filter_slot()).tiles *= conv.planes_.taps;
}

}  // namespace aoe::compiler::cpu::contraction
