#include "compiler/cpu/contraction/direct/packing.h"

#include <utility>

#include "compiler/cpu/contraction/direct/row_table.h"
#include "compiler/cpu/contraction/open_loops.h"
#include "compiler/cpu/copy.h"
#include "compiler/cpu/copy_stages.h"
#include "compiler/cpu/micro_kernel/inner_product.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;

/// The axes of a block's depth, from the operand to its panels.
std::vector<CopyAxis> depth_axes(const LoopNest& nest, TensorSlot operand, const Panels& panels,
                                 const DepthBlock& block) {
  std::vector<CopyAxis> depth(block.counts.size());
  std::int64_t stride = panels.step_stride();
  for (std::size_t i = depth.size(); i-- > 0;) {
    depth[i] = {block.counts[i], nest.block_axis(i).stride(operand), stride};
    stride *= nest.block_axis(i).extent;
  }
  return depth;
}

void copy_to_panels(const LoopNest& nest, TensorSlot operand, const Panels& panels,
                    const ir::Range& tiles, const DepthBlock& block) {
  ir::Builder& code = nest.code;
  const SideBlocking& cut = nest.side(operand);
  const StridedAxis& inner = nest.axes(operand).back();
  const Expr step = inner.stride(operand);
  const Expr source = code.let("source", nest.pointers.at(operand) + block.offsets[operand]);
  const std::vector<CopyAxis> depth = depth_axes(nest, operand, panels, block);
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

/// Rows whose terms are adjacent are scaled straight from the operand, and others are copied first.
void pack_and_scale_rows(const LoopNest& nest, const Panels& panels, const ir::Range& tiles,
                         const DepthBlock& block) {
  ir::Builder& code = nest.code;
  const std::int64_t height = nest.blocking.rows.tile;
  const bool in_runs = nest.part.depth.back().stride(SlotA).is(1);
  Panels terms = panels;
  terms.pointer = panels.pointer + code.lanes();
  if (!in_runs) copy_to_panels(nest, SlotA, terms, tiles, block);
  const Expr all_rows =
      nest.row_table != nullptr ? nest.row_table->rows() : size_of(sizes_of(nest.part.rows));
  code.loop("tile", tiles.begin, tiles.begin + tiles.count, 1, [&](const Expr& tile) {
    const Expr rows = code.let("rows", ir::min(all_rows - tile * height, height));
    const auto given = [&](const Expr& i) {
      return nest.pointers[SlotA] + block.offsets[SlotA] +
             nest.unit(SlotA, tile * height + i).offsets[SlotA];
    };
    const auto copied = [&](const Expr& i) { return terms.of(tile) + i * panels.block_steps; };
    const bool one_run = in_runs && block.counts.size() == 1;
    if (in_runs && !one_run) {
      code.loop("row", rows, [&](const Expr& i) {
        emit_copy(code, copied(i), given(i), depth_axes(nest, SlotA, panels, block));
      });
    }
    scale_rows(code, code.let("packed", panels.of(tile)), panels.block_steps, rows,
               code.let("terms", nest.steps_in(block)),
               [&](const Expr& i) { return one_run ? given(i) : copied(i); });
  });
}

void pack_and_scale_columns(const LoopNest& nest, const Panels& panels, const ir::Range& tiles,
                            const DepthBlock& block) {
  Panels terms = panels;
  terms.pointer = panels.pointer + kColumnHeaderSteps * panels.step_floats;
  copy_to_panels(nest, SlotB, terms, tiles, block);
  nest.code.loop("tile", tiles.begin, tiles.begin + tiles.count, 1, [&](const Expr& tile) {
    scale_columns(nest.code, nest.code.let("packed", panels.of(tile)), nest.blocking.columns.tile,
                  nest.code.let("terms", nest.steps_in(block)));
  });
}

void pack(const LoopNest& nest, TensorSlot operand, const Panels& panels, const ir::Range& tiles,
          const DepthBlock& block) {
  if (panels.block_steps == 0) return copy_to_panels(nest, operand, panels, tiles, block);
  nest.code.outlined("pack_and_scale", [&] {
    (operand == SlotA ? pack_and_scale_rows : pack_and_scale_columns)(nest, panels, tiles, block);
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
  if (nest.axes(operand).back().strides[operand] == 1 && nest.schedule.algorithm != InnerProduct)
    reading.depth_block = kShallow;
  const LoopNest tasks{code, nest.direct, reading, nest.part, nest.pointers};
  const Blocking& blocking = tasks.blocking;
  const Expr all_tiles = nest.tile_count(operand);
  const std::string name = operand == SlotA ? "packed_a" : "packed_b";
  const Expr batches = size_of(batch_extents());
  const Expr floats = batches * all_tiles * layout().floats();
  const bool constant = nest.direct.constant(operand);
  whole_ = constant ? code.prepared(name, floats.constant().value()) : code.shared(name, floats);
  const std::int64_t tile_floats = blocking.depth.steps() * nest.step_floats(operand);
  const std::int64_t all_floats =
      blocking.batch * nest.side(operand).tiles * blocking.depth.blocks * tile_floats;
  const std::int64_t tiles = ir::ceil_div(task_floats(code, all_floats, kTaskFloats), tile_floats);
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

Panels PackedOperand::layout() const {
  const LoopNest& nest = *nest_;
  const std::int64_t terms = nest.blocking.depth.steps();
  const bool whole = nest.packing(operand_) == Whole;
  Panels panels{.first_tile = 0, .step_floats = nest.step_floats(operand_)};
  if (nest.schedule.algorithm == InnerProduct) {
    panels.by_rows = operand_ == SlotA;
    panels.block_steps =
        panels.by_rows ? packed_row_floats(terms, nest.code.lanes()) : kColumnHeaderSteps + terms;
    panels.steps = (whole ? nest.depth_block_count() : 1) * panels.block_steps;
  } else {
    panels.by_rows = nest.direct.only_widens(nest.part, operand_, nest.schedule);
    panels.steps = whole ? size_of(sizes_of(nest.part.depth)) : terms;
  }
  return panels;
}

Panels PackedOperand::in_batch(const Expr& batch, const DepthBlock& block) const {
  Panels panels = layout();
  panels.pointer =
      whole_ + (batch * nest_->tile_count(operand_) * panels.floats() + panels.offset_of(block));
  return panels;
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

Panels PackedOperand::fetch(const TaskWork& work, const DepthBlock& block,
                            const RowTable* row_table) const {
  if (nest_->packing(operand_) == Whole) return find(work, block);
  const ir::Range& tiles = work.tiles.at(operand_);
  Panels panels = layout();
  panels.first_tile = tiles.begin;
  if (nest_->packing(operand_) == PerBlock) {
    panels.pointer = nest_->code.local(operand_ == SlotA ? "block_a" : "block_b",
                                       tiles.max_count * panels.floats());
    LoopNest with_table = *nest_;
    with_table.row_table = row_table;
    pack(with_table, operand_, panels, tiles, block);
  }
  return panels;
}

}  // namespace aoe::compiler::cpu::contraction
