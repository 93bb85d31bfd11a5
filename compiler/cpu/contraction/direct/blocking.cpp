#include "compiler/cpu/contraction/direct/blocking.h"

#include <algorithm>

#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/knobs.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::ceil_div;

SideBlocking cut_side(const std::vector<StridedAxis>& axes, std::int64_t width, std::int64_t tile,
                      std::int64_t block) {
  SideBlocking side{extents_of(axes), width};
  side.extents.back() = ceil_div(side.extents.back(), width);
  side.units = product_of(side.extents);
  side.tile = std::min(tile, side.units);
  side.tiles = ceil_div(side.units, side.tile);
  side.capacity = ceil_div(block, side.tile * width);
  if (std::ranges::none_of(axes, &StridedAxis::open))
    side.capacity = std::min(side.capacity, side.tiles);
  side.blocks = ceil_div(side.tiles, side.capacity);
  return side;
}

}  // namespace

DepthBlocks cut_depth(const std::vector<StridedAxis>& axes, std::int64_t block, std::int64_t parts,
                      std::int64_t multiple) {
  const graph::Dims extents = extents_of(axes);
  DepthBlocks depth{extents.size() - 1};
  if (extents.back() == 0) return {.grid = {1}};
  block = std::min(block, ceil_div(product_of(extents), parts));
  while (depth.cut > 0 && depth.inner * extents[depth.cut] <= block) {
    depth.inner *= extents[depth.cut--];
  }
  const std::int64_t extent = extents[depth.cut];
  depth.size = ceil_div(extent, ceil_div(extent, std::max<std::int64_t>(block / depth.inner, 1)));
  if (depth.inner == 1) depth.size = std::min(ir::round_up(depth.size, multiple), extent);
  // An open depth may be far longer than its typical extent.
  constexpr std::int64_t kShortestOpenBlock = 16;
  if (axes[0].open() && depth.size == extent)
    depth.size = ir::round_up(std::max(extent, kShortestOpenBlock), multiple);
  depth.grid.assign(extents.begin(), extents.begin() + static_cast<std::ptrdiff_t>(depth.cut));
  depth.grid.push_back(ceil_div(extent, depth.size));
  depth.blocks = product_of(depth.grid);
  return depth;
}

std::int64_t balanced_blocks(std::int64_t blocks, std::int64_t tiles, std::int64_t tasks_per_block,
                             int threads) {
  constexpr double kGoodBalance = 0.95;
  const auto tasks = [&] { return blocks * tasks_per_block; };
  for (int tries = 1; tries < threads && tasks() > 1 && blocks < tiles &&
                      load_balance(tasks(), threads) < kGoodBalance;
       ++tries) {
    ++blocks;
  }
  return blocks;
}

bool SideBlocking::regular() const {
  std::int64_t left = tile;
  std::size_t axis = extents.size() - 1;
  while (axis > 0 && left % extents[axis] == 0) left /= extents[axis--];
  return axis == 0 || extents[axis] % left == 0;
}

Blocking::Blocking(const Contraction& part, const ContractionSchedule& schedule,
                   const Target& target)
    : rows(cut_side(part.rows, 1, schedule.rows, schedule.row_block)),
      columns(cut_side(part.columns, schedule.algorithm == Dot ? 1 : target.chip.lanes(),
                       schedule.vectors, schedule.column_block)),
      depth(cut_depth(part.depth, schedule.depth_block, schedule.split, target.chip.lanes())),
      batch(product_of(extents_of(part.batch))),
      split(schedule.split) {
  if (part.open()) {
    // Smaller blocks balance the threads better, but each task would pack again.
    tasks_per_thread = schedule.pack_a == PerBlock || schedule.pack_b == PerBlock ? 1 : 2;
    stretches_rows = schedule.pack_b == Whole && std::ranges::any_of(part.rows, &StridedAxis::open);
    const auto counts = block_counts({{rows.tiles, columns.tiles},
                                      {rows.tile, columns.tile * columns.width},
                                      {rows.capacity, columns.capacity},
                                      batch * split,
                                      product_of(extents_of(part.depth)) / split,
                                      target.threads,
                                      tasks_per_thread,
                                      stretches_rows});
    rows.blocks = counts[SlotA];
    columns.blocks = counts[SlotB];
    return;
  }
  SideBlocking& finer = rows.block_tiles() >= columns.block_tiles() ? rows : columns;
  finer.blocks = balanced_blocks(finer.blocks, finer.tiles, tasks() / finer.blocks, target.threads);
}

}  // namespace aoe::compiler::cpu::contraction
