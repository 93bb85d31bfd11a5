#include "compiler/cpu/contraction/direct/packing.h"

#include <utility>

#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/copy.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;

void pack(const LoopNest& nest, TensorSlot operand, const Panels& panels, const ir::Range& tiles,
          const DepthBlock& block) {
  ir::Builder& code = nest.code;
  const SideBlocking& cut = nest.side(operand);
  const StridedAxis& inner = nest.axes(operand).back();
  const Expr step = inner.stride(operand);
  const Expr source = code.let("source", nest.pointers.at(operand) + block.offsets[operand]);
  std::vector<CopyAxis> depth(block.counts.size());
  std::int64_t stride = panels.step_stride();
  for (std::size_t i = depth.size(); i-- > 0;) {
    depth[i] = {block.counts[i], nest.block_axis(i).stride(operand), stride};
    stride *= nest.block_axis(i).extent;
  }
  // Read the source in memory order.
  const auto copy = [&](const Expr& to, const Expr& from, std::vector<CopyAxis> across) {
    across.insert(step.is(1) ? across.begin() : across.end() - 1, depth.begin(), depth.end());
    emit_copy(code, to, from, std::move(across));
  };
  // Zero the unused lanes. They are multiplied too, and a denormal left in the scratch would be
  // slow.
  const auto clear_if_ragged = [&](const Expr& tile) {
    if ((inner.size() % cut.width).is(0)) return;
    emit_fill(code, panels.of(tile),
              block.counts[0] * nest.blocking.depth.inner * panels.step_floats);
  };
  const Expr end = tiles.begin + tiles.count;
  if (cut.extents.size() > 1) {
    code.loop("tile", tiles.begin, end, 1, [&](const Expr& tile) {
      clear_if_ragged(tile);
      code.loop("unit", ir::min(cut.units - tile * cut.tile, cut.tile), [&](const Expr& i) {
        const TileUnit unit = nest.unit(operand, tile * cut.tile + i);
        copy(panels.of(tile) + i * cut.width, source + unit.offsets[operand],
             {{unit.active, step, 1}});
      });
    });
    return;
  }
  const std::int64_t size = panels.step_floats;
  const Expr whole = code.let("whole", inner.size() / size);
  const bool ragged = inner.open() || !whole.is(cut.tiles);
  if (!whole.is(0)) {
    const Expr count = ragged ? ir::min(end, whole) - tiles.begin : tiles.count;
    copy(panels.of(tiles.begin), source + tiles.begin * size * step,
         {{code.let("tiles", count), size * step, panels.floats()},
          {size, step, panels.element_stride()}});
  }
  if (!ragged) return;
  code.when(inner.open() ? ir::less(whole, end) : ir::equal(end, cut.tiles), [&] {
    clear_if_ragged(whole);
    copy(panels.of(whole), source + whole * size * step,
         {{code.let("left", inner.size() % size), step, panels.element_stride()}});
  });
}

}  // namespace

PackedOperand::PackedOperand(const LoopNest& nest, TensorSlot operand)
    : nest_(&nest), operand_(operand) {
  if (nest.packing(operand) != Whole) return;
  constexpr std::int64_t kTaskFloats = 16384;
  ir::Builder& code = nest.code;
  // If the source is contiguous across the depth, make tasks wide and shallow, so that they read
  // long runs.
  constexpr std::int64_t kShallow = 32;
  ContractionSchedule reading = nest.schedule;
  if (nest.axes(operand).back().strides[operand] == 1) reading.depth_block = kShallow;
  const LoopNest tasks{code, nest.direct, reading, nest.part, nest.pointers};
  const Blocking& blocking = tasks.blocking;
  const Expr all_tiles = nest.tile_count(operand);
  const std::string name = operand == SlotA ? "packed_a" : "packed_b";
  const Expr batches = size_of(batch_extents());
  const Expr floats =
      batches * all_tiles * size_of(sizes_of(nest.part.depth)) * nest.step_floats(operand);
  const bool constant = nest.direct.constant(operand);
  whole_ = constant ? code.prepared(name, floats.constant().value()) : code.shared(name, floats);
  const std::int64_t tiles =
      ir::ceil_div(kTaskFloats, blocking.depth.steps() * nest.step_floats(operand));
  const std::vector grid{batches, block_count(all_tiles, tiles), tasks.depth_block_count()};
  const auto pack_task = [&](const Expr& task) {
    const std::vector<Expr> at = open_unflatten(code, task, grid, "block");
    const DepthBlock block = tasks.depth_block(
        tasks.batch_offsets(open_unflatten(code, at[0], batch_extents(), "batch")), at[2]);
    const ir::Range own = code.block("tile", at[1], tiles, all_tiles);
    pack(tasks, operand, in_batch(at[0], block), own, block);
  };
  code.stage(operand == SlotA ? "pack_a" : "pack_b", size_of(grid), pack_task, constant);
}

std::vector<Expr> PackedOperand::batch_extents() const {
  const Contraction& part = nest_->part;
  std::vector<Expr> extents = sizes_of(part.batch);
  for (std::size_t i = 0; part.open() && i < extents.size(); ++i) {
    if (part.batch[i].stride(operand_).is(0)) extents[i] = 1;
  }
  return extents;
}

Panels PackedOperand::in_batch(const Expr& batch, const DepthBlock& block) const {
  const std::int64_t step = nest_->step_floats(operand_);
  const Expr steps = size_of(sizes_of(nest_->part.depth));
  return {whole_ + (batch * nest_->tile_count(operand_) * steps + block.first_step) * step, 0,
          steps, step};
}

Panels PackedOperand::find(const TaskWork& work, const DepthBlock& block) const {
  if (!nest_->part.open()) return in_batch(work.batch, block);
  const std::vector<Expr> extents = batch_extents();
  Expr batch = 0;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (!extents[i].is(1)) batch = batch * extents[i] + work.batch_position[i];
  }
  return in_batch(batch, block);
}

Panels PackedOperand::fetch(const TaskWork& work, const DepthBlock& block) const {
  if (nest_->packing(operand_) == Whole) return find(work, block);
  const ir::Range& tiles = work.tiles.at(operand_);
  Panels panels{{},
                tiles.begin,
                nest_->blocking.depth.steps(),
                nest_->step_floats(operand_),
                nest_->direct.only_widens(nest_->part, operand_, nest_->schedule)};
  if (nest_->packing(operand_) == PerBlock) {
    panels.pointer = nest_->code.local(operand_ == SlotA ? "block_a" : "block_b",
                                       tiles.max_count * panels.floats());
    pack(*nest_, operand_, panels, tiles, block);
  }
  return panels;
}

}  // namespace aoe::compiler::cpu::contraction
