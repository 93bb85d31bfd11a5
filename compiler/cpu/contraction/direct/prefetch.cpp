#include "compiler/cpu/contraction/direct/prefetch.h"

#include <algorithm>
#include <utility>

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;
using ir::Range;

void prefetch_panels(const LoopNest& nest, PrefetchQueue& queue, const Panels& panels,
                     const Range& tiles, const DepthBlock& block) {
  const auto floats = [&](const Expr& terms) {
    return panels.stored_steps(terms) * panels.step_floats;
  };
  const BoxAxis run{floats(nest.steps_in(block)),
                    floats(nest.blocking.depth.steps()).constant().value(), 1};
  queue.add(panels.of(tiles.begin), {box_axis(tiles.count, tiles.max_count, panels.floats()), run});
}

void prefetch_source(const LoopNest& nest, PrefetchQueue& queue, TensorSlot operand,
                     const Range& tiles, const DepthBlock& block) {
  // The next task's table of rows does not exist yet.
  if (operand == SlotA && nest.part.tabled) return;
  std::vector<BoxAxis> box;
  for (std::size_t i = 0; i < block.counts.size(); ++i) {
    const StridedAxis& axis = nest.block_axis(i);
    box.push_back(box_axis(block.counts[i], i == 0 ? nest.blocking.depth.size : axis.extent,
                           axis.stride(operand)));
  }
  const SideBlocking& cut = nest.side(operand);
  const StridedAxis& inner = nest.axes(operand).back();
  const Expr corner = nest.pointers.at(operand) + block.offsets[operand];
  if (cut.extents.size() == 1) {
    const std::int64_t size = nest.step_floats(operand);
    const std::int64_t most = tiles.max_count * size;
    box.push_back(box_axis(ir::min(tiles.count * size, inner.size() - tiles.begin * size),
                           inner.open() ? most : std::min(most, inner.extent),
                           inner.stride(operand)));
    queue.add(corner + tiles.begin * size * inner.stride(operand), std::move(box));
    return;
  }
  // Prefetch all of each run of the innermost axis that ends within the block.
  const std::int64_t line = cut.extents.back();
  const Expr end = ir::min((tiles.begin + tiles.count) * cut.tile, cut.units);
  box.push_back({inner.extent, inner.extent, inner.strides[operand]});
  nest.code.loop("line", tiles.begin * cut.tile / line, end / line, 1, [&](const Expr& i) {
    queue.add(corner + nest.unit(operand, i * line).offsets[operand], box,
              ir::ceil_div(tiles.max_count * cut.tile, line));
  });
}

/// The current tile of an operand is used `uses` times, which is `actual_uses` at run time. Returns
/// the part of the next tile that use number `use` should prefetch.
std::vector<Lookahead> tile_after(const LoopNest& nest, TensorSlot operand, const Panels& panels,
                                  const Range& tiles, const TileSide& current, const Expr& use,
                                  std::int64_t uses, const Expr& actual_uses,
                                  const DepthBlock& block) {
  const std::int64_t steps = nest.blocking.depth.steps();
  const auto follow = [&](const Expr& next) {
    return std::vector{
        share_of_next(nest.code, next, nest.step_floats(operand), steps, use, actual_uses)};
  };
  if (nest.packing(operand) == Whole) {
    // After a block's last tile comes its first tile in the next depth block. After the last depth
    // block comes the next task's first tile.
    const Expr next = current.tile + 1;
    const Expr deeper =
        panels.of(tiles.begin) + panels.stored_steps(nest.steps_in(block)) * panels.step_floats;
    const Expr next_task = panels.of(next % nest.tile_count(operand)) - panels.offset_of(block);
    return follow(ir::select(ir::less(next, tiles.begin + tiles.count), panels.of(next),
                             ir::select(block.last, next_task, deeper)));
  }
  // An unpacked operand is worth prefetching only if it is contiguous along the depth. The windows
  // of an image overlap, so most of the next tile is in the cache already.
  if (nest.packing(operand) != Unpacked || nest.part.depth.size() > 1 ||
      nest.part.depth.back().strides[operand] != 1 ||
      (nest.part.open() && !nest.direct.lowering.bounds.empty()) ||
      !nest.axes(operand).back().stride(operand).constant()) {
    return {};
  }
  const std::int64_t units = nest.side(operand).tile;
  const std::int64_t stride = nest.axes(operand).back().strides[operand];
  const Expr next = nest.pointers.at(operand) + block.offsets[operand] +
                    current.units[0].offsets[operand] + units * stride;
  if (stride <= steps) return follow(next);
  // The hardware prefetches long rows by itself, and prefetching all of them at once would crowd
  // L1.
  if (operand == nest.streamed()) return {};
  const std::int64_t runs = ir::ceil_div(units, uses);
  std::vector<Lookahead> ahead;
  for (std::int64_t run = 0; run < runs; ++run) {
    ahead.push_back({next + (ir::min(use * runs, units - runs) + run) * stride, 1});
  }
  return ahead;
}

}  // namespace

std::vector<Lookahead> next_tile(const LoopNest& nest, const std::array<Panels, 2>& panels,
                                 const TaskWork& work, const std::array<TileSide, 2>& sides,
                                 const DepthBlock& block) {
  if (nest.schedule.prefetch_tile == 0 || nest.total_steps == 0) return {};
  const auto after = [&](TensorSlot operand, const Expr& use, std::int64_t uses,
                         const Expr& actual_uses) {
    return tile_after(nest, operand, panels.at(operand), work.tiles.at(operand), sides.at(operand),
                      use, uses, actual_uses, block);
  };
  // If the held operand has only one tile, it is the other operand that comes from memory.
  if (nest.side(nest.held()).tiles == 1) return after(nest.streamed(), 0, 1, 1);
  const Range& passing = work.tiles.at(nest.streamed());
  const SideBlocking& cut = nest.side(nest.streamed());
  // With few rows, the weights must be fetched as fast as they are used.
  const bool varies = nest.may_have_few(nest.streamed()) && nest.direct.constant(nest.held());
  return after(nest.held(), sides.at(nest.streamed()).tile - passing.begin, cut.block_tiles(),
               varies ? passing.count : cut.block_tiles());
}

PrefetchQueue next_block(const LoopNest& nest, const std::array<PackedOperand, 2>& operands,
                         const Expr& task, const TaskWork& work, const Expr& index,
                         const DepthBlock& block) {
  ir::Builder& code = nest.code;
  const DepthBlocks& depth = nest.blocking.depth;
  if (nest.schedule.prefetch_block == 0 || nest.total_steps == 0) return {code, 0};
  PrefetchQueue queue{code, nest.direct.target.chip.l2_bytes / 2};
  const Expr next_task = code.let("next_task", task + block.last);
  code.when(ir::less(next_task, nest.task_count()), [&] {
    const TaskWork next = nest.work_of(next_task);
    const DepthBlock ahead = nest.depth_block(
        next.start, next.depth_blocks.begin + ir::select(block.last, 0, index + 1));
    for (const TensorSlot operand : {nest.streamed(), nest.held()}) {
      const Range& tiles = next.tiles.at(operand);
      const Expr kept = ir::both(ir::equal(tiles.begin, work.tiles.at(operand).begin),
                                 ir::equal(next.batch, work.batch));
      code.when(ir::equal(ir::both(nest.depth_block_count().is(1), kept), 0), [&] {
        if (nest.packing(operand) == Whole) {
          prefetch_panels(nest, queue, operands.at(operand).find(next, ahead), tiles, ahead);
        } else {
          prefetch_source(nest, queue, operand, tiles, ahead);
        }
      });
    }
  });
  const std::int64_t lanes = nest.schedule.algorithm == Dot ? code.lanes() : 1;
  Expr steps = (block.counts[0] * depth.inner + (lanes - 1)) / lanes;
  if (nest.block_axis(0).open()) steps = ir::max(steps, 1);  // An open block may be empty.
  queue.close(work.tiles[SlotA].count * work.tiles[SlotB].count * steps,
              work.tiles[SlotA].max_count * work.tiles[SlotB].max_count *
                  ir::ceil_div(depth.steps(), lanes));
  return queue;
}

}  // namespace aoe::compiler::cpu::contraction
