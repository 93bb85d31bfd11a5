#include "compiler/cpu/contraction/direct/loop_nest.h"

#include <utility>

#include "compiler/cpu/contraction/direct/row_table.h"
#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;
using ir::Range;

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
  if (!cut.regular() || nest.open(operand)) {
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

/// The last tile along an axis whose extent is known only at run time, of which `left` indices
/// remain. It has `size` units, so that the same code serves several remainders: vectors are
/// masked, and missing rows repeat the last row. The first `real` units are known to be there.
TileSide open_edge(const LoopNest& nest, TensorSlot operand, const Expr& tile, const Expr& left,
                   std::int64_t size, std::int64_t real) {
  ir::Builder& code = nest.code;
  const std::int64_t width = nest.side(operand).width;
  const Expr first = code.let("first", tile * nest.step_floats(operand));
  TileSide edge{tile, {}, true};
  if (width == 1 && real < size) edge.real_units = left;
  for (std::int64_t i = 0; i < size; ++i) {
    const Expr place =
        width == 1 && i >= real ? code.let("place", ir::min(left - 1, i)) : i * width;
    TileUnit& unit = edge.units.emplace_back();
    if (width == 1) {
      unit = nest.unit(operand, first + place);
    } else {
      unit = {advance(Offsets(nest.part.offsets.size()), nest.axes(operand), {first + place}),
              code.let("active", ir::max(ir::min(left - place, width), 0))};
    }
    unit.place = place;
  }
  return edge;
}

/// The sizes of the tiles that serve the remainders of an open side, in ascending order. Each has
/// its own code, so there are several only where the remainder can be much of the work.
graph::Dims edge_sizes(const LoopNest& nest, TensorSlot operand) {
  const SideBlocking& cut = nest.side(operand);
  if (cut.width > 1) return {cut.tile};
  const bool several = operand == SlotA && !nest.open(SlotB) && nest.may_have_few(operand);
  if (several && cut.tile > 2) return {cut.tile / 2, cut.tile - 1};
  return {cut.tile - 1};
}

/// The numbers of row blocks and column blocks at run time.
std::array<Expr, 2> open_blocks(const LoopNest& nest) {
  const Blocking& blocking = nest.blocking;
  return block_counts(nest.code, {{nest.tile_count(SlotA), nest.tile_count(SlotB)},
                                  {nest.step_floats(SlotA), nest.step_floats(SlotB)},
                                  {blocking.rows.capacity, blocking.columns.capacity},
                                  size_of(sizes_of(nest.part.batch)) * blocking.split,
                                  size_of(sizes_of(nest.part.depth)) / blocking.split,
                                  nest.direct.target.threads,
                                  blocking.tasks_per_thread,
                                  blocking.stretches_rows});
}

/// The extents that a task's number is made of. Consecutive tasks share the block of the streamed
/// operand, so that it stays in L2.
std::vector<Expr> task_grid(const LoopNest& nest) {
  const std::array<Expr, 2> blocks =
      nest.part.open() ? open_blocks(nest)
                       : std::array<Expr, 2>{nest.side(SlotA).blocks, nest.side(SlotB).blocks};
  return {size_of(sizes_of(nest.part.batch)), nest.blocking.split, blocks.at(nest.streamed()),
          blocks.at(nest.held())};
}

/// A task's digits in `task_grid`. Each thread starts on its own run of tasks. If the rows are held
/// and are the longer side, those runs divide the rows and not the columns. A core then reads only
/// its own part of the larger operand, which it has probably just written.
std::vector<Expr> task_position(const LoopNest& nest, const Expr& task,
                                const std::vector<Expr>& grid) {
  ir::Builder& code = nest.code;
  const std::int64_t threads = nest.direct.target.threads;
  const SideBlocking& columns = nest.side(SlotB);
  if (nest.held() != SlotA || threads == 1 || grid[2].is(1) || grid[3].is(1) ||
      nest.side(SlotA).units < columns.units * columns.width) {
    return open_unflatten(code, task, grid, "block");
  }
  std::vector<Expr> at =
      open_unflatten(code, task, std::vector{grid[0], grid[1], grid[3], grid[2]}, "block");
  const Expr thread = code.let("thread", ((at[2] + 1) * threads - 1) / grid[3]);
  const Range rows = share_of(code, "own_rows", thread, threads, grid[3], kUnbounded);
  const Expr within = code.let("within", (at[2] - rows.begin) * grid[2] + at[3]);
  at[2] = code.let("block", within / rows.count);
  at[3] = code.let("block", rows.begin + within % rows.count);
  return at;
}

/// The extents of the rows' axes at a position in the batch.
std::vector<Expr> row_extents(const LoopNest& nest, const std::vector<Expr>& batch) {
  std::vector<Expr> extents;
  for (const StridedAxis& axis : nest.part.rows) {
    const std::optional<PhasedExtent>& phased = axis.phased;
    extents.push_back(
        nest.code.let("extent", phased ? (phased->span - batch[phased->batch_axis]) / phased->step
                                       : axis.size()));
  }
  return extents;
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

Offsets advance(Offsets offsets, const std::vector<StridedAxis>& axes,
                const std::vector<Expr>& position) {
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      offsets[i] = offsets[i] + position[axis] * axes[axis].stride(i);
    }
  }
  return offsets;
}

bool LoopNest::may_have_few(TensorSlot operand) const {
  constexpr std::int64_t kManyPixels = 2048;
  return open(operand) && (graph::heavy_node(direct.subgraph)->op == graph::Opcode::Matmul ||
                           side(operand).units < kManyPixels);
}

Expr LoopNest::tile_count(TensorSlot operand) const {
  if (!open(operand)) return side(operand).tiles;
  return code.derived("tile_count",
                      block_count(size_of(sizes_of(axes(operand))), step_floats(operand)));
}

Expr LoopNest::depth_block_count() const {
  if (!block_axis(0).open()) return blocking.depth.blocks;
  // Each part of a split sum needs a block, even an empty one, so that it writes its zeros.
  return code.derived(
      "depth_blocks",
      ir::max(block_count(block_axis(0).size(), blocking.depth.size), blocking.split));
}

Expr LoopNest::task_count() const { return code.derived("task_count", size_of(task_grid(*this))); }

Expr LoopNest::has_tiles(const TaskWork& work) const {
  return open(SlotA) ? ir::less(0, work.tiles[SlotA].count) : 1;
}

TaskWork LoopNest::work_of(const Expr& task) const {
  const std::vector<Expr> grid = task_grid(*this);
  const std::vector<Expr> at = task_position(*this, task, grid);
  TaskWork work{.batch = at[0],
                .batch_position = open_unflatten(code, at[0], sizes_of(part.batch), "batch")};
  work.start = batch_offsets(work.batch_position);
  work.start[SlotC] = work.start[SlotC] + at[1] * direct.lowering.tensors[SlotC].type.elements();
  if (part.tabled) work.row_extents = row_extents(*this, work.batch_position);
  const auto tiles = [&](const char* name, TensorSlot operand, std::size_t digit) {
    const SideBlocking& cut = side(operand);
    const Expr count = operand == SlotA && part.tabled
                           ? code.let("tiles", block_count(size_of(work.row_extents), cut.tile))
                           : tile_count(operand);
    work.tiles.at(operand) =
        part.open()
            ? share_of(code, name, at[digit], grid[digit], count,
                       most_tiles(cut.capacity, operand == SlotA && blocking.stretches_rows))
            : fixed_share(code, name, at[digit], cut.blocks, cut.tiles);
  };
  tiles("passing", streamed(), 2);
  tiles("held", held(), 3);
  work.depth_blocks =
      block_axis(0).open()
          ? share_of(code, "depth", at[1], blocking.split, depth_block_count(), kUnbounded)
          : fixed_share(code, "depth", at[1], blocking.split, blocking.depth.blocks);
  return work;
}

Offsets LoopNest::batch_offsets(const std::vector<Expr>& position) const {
  return advance(
      part.open() ? part.open_offsets : Offsets{part.offsets.begin(), part.offsets.end()},
      part.batch, position);
}

DepthBlock LoopNest::depth_block(const Offsets& start, const Expr& index) const {
  const DepthBlocks& blocks = blocking.depth;
  std::vector<Expr> position =
      block_axis(0).open() ? std::vector{index} : code.unflatten(index, blocks.grid, "depth");
  const Range range = block_axis(0).open()
                          ? open_depth_range(*this, position.back())
                          : code.block("k", position.back(), blocks.size, block_axis(0).extent);
  position.back() = range.begin;
  DepthBlock block{advance(start, part.depth, position), {range.count}, 0};
  block.index = index;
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
  if (operand == SlotA && row_table != nullptr) return row_table->unit(index);
  if (open(operand)) {
    const std::int64_t width = side(operand).width;
    return {advance(Offsets(part.offsets.size()), axes(operand), {index * width}), width};
  }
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
  if (open(operand)) {
    const Expr extent =
        operand == SlotA && row_table != nullptr ? row_table->rows() : axes(operand)[0].size();
    const Expr filled = code.let("whole", extent / step_floats(operand));
    code.loop(name, tiles.begin, code.let("stop", ir::min(end, filled)), 1, whole_tile);
    if (step_floats(operand) == 1) return;
    code.when(ir::less(filled, end), [&] {
      const Expr left = code.let("left", extent - filled * step_floats(operand));
      std::int64_t smaller = 0;
      for (const std::int64_t size : edge_sizes(*this, operand)) {
        code.when(ir::both(ir::less(smaller, left), ir::less_equal(left, size * cut.width)),
                  [&] { body(open_edge(*this, operand, filled, left, size, smaller + 1)); });
        smaller = size;
      }
    });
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
