#include "compiler/cpu/contraction/direct_prefetch.h"

#include <algorithm>
#include <utility>

namespace aoe::kernels {
namespace {

using ir::Expr;
using ir::Range;

void wish_for_panels(const Nest& nest, WishList& wishes, const Panels& panels, const Range& tiles,
                     const DepthBlock& block) {
  const DepthBlocks& depth = nest.blocking.depth;
  const std::int64_t inner = depth.inner * panels.step_floats;
  wishes.add(panels.of(tiles.begin), {{tiles.count, tiles.most, panels.floats()},
                                      {block.counts[0] * inner, depth.size * inner, 1}});
}

void wish_for_source(const Nest& nest, WishList& wishes, TensorSlot operand, const Range& tiles,
                     const DepthBlock& block) {
  std::vector<BoxAxis> box;
  for (std::size_t i = 0; i < block.counts.size(); ++i) {
    const Axis& axis = nest.block_axis(i);
    box.push_back(
        {block.counts[i], i == 0 ? nest.blocking.depth.size : axis.extent, axis.strides[operand]});
  }
  const Side& cut = nest.side(operand);
  const Axis& inner = nest.axes(operand).back();
  const Expr corner = nest.pointers.at(operand) + block.offsets[operand];
  if (cut.extents.size() == 1) {
    const std::int64_t size = nest.step_floats(operand);
    box.push_back({ir::min(tiles.count * size, inner.extent - tiles.begin * size),
                   std::min(tiles.most * size, inner.extent), inner.strides[operand]});
    wishes.add(corner + tiles.begin * size * inner.strides[operand], std::move(box));
    return;
  }
  // The whole of each line of the innermost axis that ends in the block.
  const std::int64_t line = cut.extents.back();
  const Expr end = ir::min((tiles.begin + tiles.count) * cut.tile, cut.units);
  box.push_back({inner.extent, inner.extent, inner.strides[operand]});
  nest.code.loop("line", tiles.begin * cut.tile / line, end / line, 1, [&](const Expr& i) {
    wishes.add(corner + nest.unit(operand, i * line).offsets[operand], box,
               ir::ceil_div(tiles.most * cut.tile, line));
  });
}

/// The share of an operand's next tile that use number `use`, of `uses`, of this one fetches.
std::vector<Lookahead> tile_after(const Nest& nest, TensorSlot operand, const Panels& panels,
                                  const Range& tiles, const TileSide& current, const Expr& use,
                                  std::int64_t uses, const DepthBlock& block) {
  const std::int64_t steps = nest.blocking.depth.steps();
  const auto follow = [&](const Expr& next) {
    const std::int64_t share = ir::ceil_div(nest.step_floats(operand), uses);
    return std::vector<Lookahead>{{next + use * (share * steps), share}};
  };
  if (nest.packing(operand) == Whole) {
    // After a block's last tile comes its first, one block deeper, and in the end the next task's.
    const Expr next = current.tile + 1;
    const Expr deeper =
        panels.of(tiles.begin) + block.counts[0] * (nest.blocking.depth.inner * panels.step_floats);
    const Expr next_task =
        panels.of(next % nest.side(operand).tiles) - block.first_step * panels.step_floats;
    return follow(ir::select(ir::less(next, tiles.begin + tiles.count), panels.of(next),
                             ir::select(block.last, next_task, deeper)));
  }
  // Unpacked, only operands that are contiguous along the depth lie in runs worth following. The
  // windows of an image overlap, so most of the next tile's are there already.
  if (nest.packing(operand) != Unpacked || nest.part.depth.size() > 1 ||
      nest.part.depth.back().strides[operand] != 1) {
    return {};
  }
  const std::int64_t units = nest.side(operand).tile;
  const std::int64_t stride = nest.axes(operand).back().strides[operand];
  const Expr next = nest.pointers.at(operand) + block.offsets[operand] +
                    current.units[0].offsets[operand] + units * stride;
  if (stride <= steps) return follow(next);
  // Long rows are streams that the hardware follows, and asking for each at once would crowd L1.
  if (operand == nest.passing()) return {};
  const std::int64_t runs = ir::ceil_div(units, uses);
  std::vector<Lookahead> ahead;
  for (std::int64_t run = 0; run < runs; ++run) {
    ahead.push_back({next + (ir::min(use * runs, units - runs) + run) * stride, 1});
  }
  return ahead;
}

}  // namespace

std::vector<Lookahead> next_tile(const Nest& nest, const std::array<Panels, 2>& panels,
                                 const Assignment& work, const std::array<TileSide, 2>& sides,
                                 const DepthBlock& block) {
  if (nest.schedule.prefetch_tile == 0 || nest.total_steps == 0) return {};
  const auto after = [&](TensorSlot operand, const Expr& use, std::int64_t uses) {
    return tile_after(nest, operand, panels.at(operand), work.tiles.at(operand), sides.at(operand),
                      use, uses, block);
  };
  // If there is only one tile to hold, it is the other operand that streams from memory.
  if (nest.side(nest.held()).tiles == 1) return after(nest.passing(), 0, 1);
  return after(nest.held(), sides.at(nest.passing()).tile - work.tiles.at(nest.passing()).begin,
               nest.side(nest.passing()).block_tiles());
}

WishList next_block(const Nest& nest, const std::array<PackedOperand, 2>& operands,
                    const Expr& task, const Assignment& work, const Expr& index,
                    const DepthBlock& block) {
  ir::Builder& code = nest.code;
  const DepthBlocks& depth = nest.blocking.depth;
  if (nest.schedule.prefetch_block == 0 || nest.total_steps == 0) return {code, 0};
  WishList wishes{code, nest.problem.target.chip.l2_bytes / 2};
  const Expr next_task = code.let("next_task", task + block.last);
  code.when(ir::less(next_task, nest.blocking.tasks()), [&] {
    const Assignment next = nest.assignment(next_task);
    const DepthBlock ahead = nest.depth_block(
        next.start, next.depth_blocks.begin + ir::select(block.last, 0, index + 1));
    for (const TensorSlot operand : {nest.passing(), nest.held()}) {
      const Range& tiles = next.tiles.at(operand);
      const Expr kept = ir::both(ir::equal(tiles.begin, work.tiles.at(operand).begin),
                                 ir::equal(next.batch, work.batch));
      code.when(ir::equal(ir::both(depth.blocks == 1, kept), 0), [&] {
        if (nest.packing(operand) == Whole) {
          wish_for_panels(nest, wishes, operands.at(operand).find(next.batch, ahead), tiles, ahead);
        } else {
          wish_for_source(nest, wishes, operand, tiles, ahead);
        }
      });
    }
  });
  const std::int64_t lanes = nest.schedule.algorithm == Dot ? code.lanes() : 1;
  Expr steps = (block.counts[0] * depth.inner + (lanes - 1)) / lanes;
  if (nest.block_axis(0).open()) steps = ir::max(steps, 1);  // A block of it may be empty.
  wishes.close(
      work.tiles[SlotA].count * work.tiles[SlotB].count * steps,
      work.tiles[SlotA].most * work.tiles[SlotB].most * ir::ceil_div(depth.steps(), lanes));
  return wishes;
}

}  // namespace aoe::kernels
