#include "compiler/cpu/integer/amx_block.h"

#include "compiler/cpu/copy.h"
#include "compiler/cpu/sizes.h"

namespace aoe::compiler::cpu::integer {
namespace {

using ir::Expr;

/// The row of the block at which a unit starts. It is negative if the block has less than a unit.
Expr first_row_of(const AmxBlock& block, const Expr& unit) {
  const AmxUnits& units = block.units;
  if (units.gathers) return unit * units.size;
  if (units.line == 0) return ir::min(unit * units.size, block.rows.count - units.size);
  const std::int64_t per_line = ir::ceil_div(units.line, units.size->integer);
  return unit / per_line * units.line +
         ir::min(unit % per_line * units.size, units.line - units.size);
}

Expr window_of(const AmxBlock& block, const Expr& row) {
  return as_lanes(block.image.start(block.matrix) +
                  block.image.windows().offset(block.rows.begin + row));
}

/// Points the tile at two units of windows in the image, and gives it the loops over a window.
void read_in_place(ir::Builder& code, const AmxBlock& block, const std::array<Expr, 2>& rows,
                   AmxTile& tile) {
  tile.a.pointers = {code.let("a", window_of(block, rows[0])),
                     code.let("a", window_of(block, rows[1]))};
  tile.a.row_bytes = block.image.windows().offset(1);
  tile.depth = block.image.depth_loops(block.kernel.terms);
}

/// The same for a copy of the windows from row `first` on, each as one run.
void gather_windows(ir::Builder& code, const AmxBlock& block, const Expr& first, AmxTile& tile) {
  std::vector<CopyAxis> axes;
  for (const DepthLoop& loop : block.image.depth_loops(block.kernel.terms))
    axes.push_back({loop.count, loop.a_stride, loop.b_stride});
  const Expr steps = axes[0].count * axes[0].to_stride;
  // An odd number of cache lines spreads the rows over the cache's sets.
  const Expr pitch = code.derived("pitch", (block_count(steps, kAmxSide) / 2 * 2 + 1) * kAmxSide);
  const Expr windows = code.local("windows", 2 * kAmxSide * pitch);
  code.loop("row", code.let("count", ir::min(block.rows.count - first, 2 * kAmxSide)),
            [&](const Expr& i) {
              emit_copy(code, windows + i * pitch, window_of(block, first + i), axes);
            });
  tile.a.pointers = {windows, windows + kAmxSide * pitch};
  tile.a.row_bytes = 4 * pitch;
  tile.depth = {{steps, 1, 1}};
}

void multiply_units(ir::Builder& code, const AmxBlock& block, const Expr& unit,
                    const Expr& has_second) {
  const std::array rows{code.let("row", first_row_of(block, unit)),
                        code.let("row", first_row_of(block, unit + 1))};
  AmxTile steps{.micro_kernel = &block.kernel, .sums_row_lanes = block.pitch};
  steps.a.has_second = has_second;
  if (block.units.gathers) {
    gather_windows(code, block, rows[0], steps);
  } else {
    read_in_place(code, block, rows, steps);
  }
  // So far the loops count single steps, of one column of weights.
  DepthLoop& run = steps.depth.back();
  const std::int64_t at_once = block.units.instruction_steps;
  run = {run.count / at_once, at_once, at_once};
  block.each_panel([&](const Panel& panel, const Expr& column) {
    // With vectors of 8 lanes, a register may reach beyond the panel. Those sums are never read.
    const std::int64_t width = panel.vectors * code.lanes();
    const Expr weights = code.let("panel", as_lanes(panel.weights));
    AmxTile tile = steps;
    tile.b = {{weights, weights + kAmxSide}, 4 * width, width > kAmxSide};
    for (DepthLoop& loop : tile.depth) loop.b_stride = loop.b_stride * width;
    for (const std::size_t i : {0, 1})
      tile.sums.at(i) = code.let("to", block.sums + (rows.at(i) * block.pitch + column));
    tile.initial = block.initial + column;
    emit_amx_tile(code, tile);
  });
}

}  // namespace

AmxUnits::AmxUnits(const IntegerProduct& product, const MicroKernel& kernel, bool gathers_windows,
                   const Expr& rows)
    : gathers(gathers_windows) {
  const DepthLayout depth{product, kernel};
  const bool is_linear = window_offsets(product, kernel).is_linear();
  gathers = gathers || (!is_linear && product.horizontal.is_open());
  if (depth.run_steps.constant())
    instruction_steps = amx_steps_dividing((gathers ? depth.steps() : depth.run_steps)->integer);
  if (gathers) return;
  if (is_linear) {
    size = ir::min(rows, kAmxSide);
  } else {
    line = product.horizontal.windows;
    size = ir::ceil_div(line, ir::ceil_div(line, kAmxSide));
  }
}

std::int64_t AmxUnits::tile_rows() const {
  if (line == 0) return 2 * kAmxSide;
  return ir::ceil_div(line, size->integer) % 2 == 0 ? line : 2 * line;
}

Expr AmxUnits::count(const Expr& rows) const {
  return line == 0 ? block_count(rows, size) : rows / line * ir::ceil_div(line, size->integer);
}

void multiply_on_amx(ir::Builder& code, const AmxBlock& block) {
  with_amx(code, block.units.size, block.units.instruction_steps, [&] {
    const Expr units = code.let("units", block.units.count(block.rows.count));
    code.loop("unit", 0, units, 2, [&](const Expr& unit) {
      multiply_units(code, block, unit, (units % 2).is(0) ? 1 : ir::less(unit + 1, units));
    });
  });
}

}  // namespace aoe::compiler::cpu::integer
