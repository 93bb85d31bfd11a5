#include "compiler/cpu/contraction/direct/loop_nest.h"

#include <utility>

#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;
using ir::Range;

Offsets advance(Offsets offsets, const std::vector<StridedAxis>& axes,
                const std::vector<Expr>& position) {
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      offsets[i] = offsets[i] + position[axis] * axes[axis].stride(i);
    }
  }
  return offsets;
}

TileUnit unit_at(const LoopNest& nest, TensorSlot operand, std::vector<Expr> position) {
  const std::int64_t width = nest.side(operand).width;
  const std::int64_t extent = nest.axes(operand).back().extent;
  position.back() = position.back() * width;
  const Expr active = extent % width == 0 ? Expr{width} : ir::min(extent - position.back(), width);
  return {advance(Offsets(nest.part.offsets.size()), nest.axes(operand), position),
          nest.code.let("active", active)};
}

/// In a regular tile, the units are at constant distances from the first.
std::vector<TileUnit> units_of(const LoopNest& nest, TensorSlot operand, const Expr& tile,
                               std::int64_t count) {
  const SideBlocking& cut = nest.side(operand);
  std::vector<TileUnit> units;
  if (!cut.regular()) {
    for (std::int64_t i = 0; i < count; ++i)
      units.push_back(nest.unit(operand, tile * cut.tile + i));
    return units;
  }
  std::vector<Expr> corner =
      nest.code.unflatten(tile * cut.tile, cut.extents, operand == SlotA ? "row" : "column");
  std::int64_t left = cut.tile;
  for (std::size_t axis = corner.size(); axis-- > 1 && left % cut.extents[axis] == 0;) {
    left /= cut.extents[axis];
    corner[axis] = 0;
  }
  for (std::int64_t i = 0; i < count; ++i) {
    std::vector<Expr> position = nest.code.unflatten(i, cut.extents);
    for (std::size_t axis = 0; axis < corner.size(); ++axis)
      position[axis] = corner[axis] + position[axis];
    units.push_back(unit_at(nest, operand, std::move(position)));
  }
  return units;
}

/// The last tile along an axis whose extent is known only at run time. It has the full size, so
/// that the same code serves every remainder: vectors are masked, and missing rows repeat the last
/// row.
TileSide open_edge(const LoopNest& nest, TensorSlot operand, const Expr& tile) {
  ir::Builder& code = nest.code;
  const SideBlocking& cut = nest.side(operand);
  const Expr first = code.let("first", tile * nest.step_floats(operand));
  const Expr left = code.let("left", nest.axes(operand)[0].size() - first);
  TileSide edge{tile, {}, true};
  if (cut.width == 1) edge.real_units = left;
  for (std::int64_t i = 0; i < cut.tile; ++i) {
    const bool repeats = cut.width == 1 && i > 0;
    const Expr place = repeats ? code.let("place", ir::min(left - 1, i)) : i * cut.width;
    const Expr active =
        cut.width == 1 ? 1 : code.let("active", ir::max(ir::min(left - place, cut.width), 0));
    edge.units.push_back(
        {advance(Offsets(nest.part.offsets.size()), nest.axes(operand), {first + place}), active,
         place});
  }
  return edge;
}

/// Divides a run-time depth evenly among its blocks, in whole vectors if the block size allows.
Range open_depth_range(const LoopNest& nest, const Expr& index) {
  ir::Builder& code = nest.code;
  const Expr depth = nest.block_axis(0).size();
  const Expr blocks = nest.depth_block_count();
  if (blocks.is(1)) return {0, depth};
  const std::int64_t grain = nest.blocking.depth.size % code.lanes() == 0 ? code.lanes() : 1;
  const Expr grains = code.let("grains", block_count(depth, grain));
  const Expr begin = code.let("k_begin", index * grains / blocks * grain);
  return {begin,
          code.let("k_count", ir::min((index + 1) * grains / blocks * grain, depth) - begin)};
}

}  // namespace

Expr LoopNest::tile_count(TensorSlot operand) const {
  const StridedAxis& axis = axes(operand)[0];
  return axis.open() ? code.let("tiles", block_count(axis.size(), step_floats(operand)))
                     : side(operand).tiles;
}

Expr LoopNest::depth_block_count() const {
  const DepthBlocks& depth = blocking.depth;
  if (!block_axis(0).open() || depth.blocks == 1) return depth.blocks;
  // Each part of a split sum needs a block, even an empty one, so that it writes its zeros.
  return code.let("depth_blocks", ir::max(block_count(block_axis(0).size(), depth.size),
                                          std::min(blocking.split, depth.blocks)));
}

Expr LoopNest::has_batch(const Expr& batch) const {
  return part.batch[0].open() ? ir::less(batch, part.batch[0].size()) : 1;
}

Expr LoopNest::has_tiles(TensorSlot operand, const Range& tiles) const {
  return axes(operand)[0].open() ? ir::less(0, tiles.count) : 1;
}

TaskWork LoopNest::work_of(const Expr& task) const {
  // Consecutive tasks share the block of the streamed operand, so that it stays in L2.
  const std::vector<Expr> at = code.unflatten(
      task,
      graph::Dims{blocking.batch, blocking.split, side(streamed()).blocks, side(held()).blocks},
      "block");
  TaskWork work{at[0], batch_offsets(at[0])};
  work.start[SlotC] = work.start[SlotC] + at[1] * direct.lowering.tensors[SlotC].type.elements();
  const auto tiles = [&](const char* name, TensorSlot operand, const Expr& index) {
    work.tiles.at(operand) = even_share(code, name, index, side(operand).blocks,
                                        tile_count(operand), side(operand).tiles);
  };
  tiles("passing", streamed(), at[2]);
  tiles("held", held(), at[3]);
  work.depth_blocks =
      even_share(code, "depth", at[1], blocking.split, depth_block_count(), blocking.depth.blocks);
  return work;
}

Offsets LoopNest::batch_offsets(const Expr& batch) const {
  return advance({part.offsets.begin(), part.offsets.end()}, part.batch,
                 code.unflatten(batch, extents_of(part.batch), "batch"));
}

DepthBlock LoopNest::depth_block(const Offsets& start, const Expr& index) const {
  const DepthBlocks& blocks = blocking.depth;
  std::vector<Expr> position = code.unflatten(index, blocks.grid, "depth");
  const Range range = block_axis(0).open()
                          ? open_depth_range(*this, position.back())
                          : code.block("k", position.back(), blocks.size, block_axis(0).extent);
  position.back() = range.begin;
  DepthBlock block{advance(start, part.depth, position), {range.count}, 0};
  for (std::size_t axis = 0; axis < part.depth.size(); ++axis) {
    block.first_step = block.first_step * part.depth[axis].extent;
    if (axis <= blocks.cut) {
      block.first_step = block.first_step + position[axis];
    } else {
      block.counts.emplace_back(part.depth[axis].extent);
    }
  }
  return block;
}

TileUnit LoopNest::unit(TensorSlot operand, const Expr& index) const {
  return unit_at(*this, operand,
                 code.unflatten(index, side(operand).extents, operand == SlotA ? "row" : "column"));
}

void LoopNest::each_tile(TensorSlot operand, const Range& tiles,
                         const std::function<void(const TileSide&)>& body) const {
  const SideBlocking& cut = side(operand);
  const bool single = cut.extents.size() == 1;
  const std::int64_t whole =
      single ? axes(operand)[0].extent / step_floats(operand) : cut.units / cut.tile;
  const Expr end = code.let("end", tiles.begin + tiles.count);
  const auto whole_tile = [&](const Expr& tile) {
    TileSide placed{tile, units_of(*this, operand, tile, cut.tile)};
    for (TileUnit& one : placed.units) one.active = single ? Expr{cut.width} : one.active;
    body(placed);
  };
  const char* name = operand == SlotA ? "row_tile" : "column_tile";
  if (axes(operand)[0].open()) {
    const Expr filled = code.let("whole", axes(operand)[0].size() / step_floats(operand));
    code.loop(name, tiles.begin, code.let("stop", ir::min(end, filled)), 1, whole_tile);
    if (step_floats(operand) == 1) return;
    code.when(ir::less(filled, end), [&] { body(open_edge(*this, operand, filled)); });
    return;
  }
  if (whole > 0) {
    code.loop(name, tiles.begin, whole == cut.tiles ? end : ir::min(end, whole), 1, whole_tile);
  }
  if (whole == cut.tiles) return;
  code.when(ir::equal(end, cut.tiles), [&] {
    body({whole, units_of(*this, operand, whole, cut.units - whole * cut.tile), whole > 0});
  });
}

}  // namespace aoe::compiler::cpu::contraction
