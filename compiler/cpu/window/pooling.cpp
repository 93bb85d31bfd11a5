#include "compiler/cpu/window/pooling.h"

#include <array>
#include <limits>

#include "compiler/cpu/window/loops.h"

namespace aoe::compiler::cpu::window {
namespace {

using ir::Expr;

void store_indices(ir::Builder& code, const WindowLayer& layer, const WindowLoops& loops,
                   const WindowTile& tile, const std::vector<Expr>& distances) {
  loops.each_output(tile, [&](const TargetVector& output) {
    Expr corner = code.splat(layer.rows.start(output.row) * layer.columns.pixels +
                             layer.columns.start(output.column));
    if (loops.along_columns()) corner = corner + code.iota() * code.splat(layer.columns.stride);
    const std::array position{tile.strip.image, tile.strip.channel, output.row, output.column};
    code.store(code.argument(layer.indices->id) + offset_of(position, layer.indices->strides()),
               corner + distances[output.target], output.active,
               layer.indices->stride(loops.lane_axis()));
  });
}

/// A plane of open size may have more pixels than a float can count. So the lanes hold the numbers
/// of taps, and each index is computed from its tap in integers.
void store_open_indices(ir::Builder& code, const WindowLayer& layer, const WindowLoops& loops,
                        const WindowTile& tile, const std::vector<Expr>& taps) {
  const Expr lanes = code.local("taps", code.lanes());
  loops.each_output(tile, [&](const TargetVector& output) {
    code.store(lanes, taps[output.target]);
    code.loop("lane", output.active, [&](const Expr& lane) {
      std::array position{tile.strip.image, tile.strip.channel, output.row, output.column};
      position[loops.lane_axis()] = position[loops.lane_axis()] + lane;
      const Expr tap = code.let("tap", ir::cast(ir::kIndex, ir::element(lanes, lane)));
      const Expr row =
          layer.rows.start(position[2]) + tap / layer.columns.taps * layer.rows.dilation;
      const Expr column =
          layer.columns.start(position[3]) + tap % layer.columns.taps * layer.columns.dilation;
      code.assign(ir::element(code.argument(layer.indices->id),
                              offset_of(position, layer.indices->strides())),
                  row * layer.source.extent(3) + column);
    });
  });
}

/// PyTorch picks a window's last NaN, or else the first of its largest values. Taps are visited
/// backwards, so that means taking every value that is not smaller, until a NaN has been taken. It
/// also makes a real −∞ win over the padding.
void maximum(ir::Builder& code, const WindowLayer& layer, const WindowLoops& loops,
             const WindowTile& tile) {
  const std::vector<Expr> best = loops.variables("best", -std::numeric_limits<double>::infinity());
  const std::vector<Expr> distances =
      layer.indices ? loops.variables("distance", 0) : std::vector<Expr>{};
  loops.each_input(tile, [&](const SourceVector& input) {
    for (const SourceVector::TapUse& use : input.uses) {
      const Expr& held = best[use.target];
      const Expr open = code.let("open", ir::both(ir::equal(held, held), input.live));
      if (layer.indices) {
        const Expr& distance = distances[use.target];
        const Expr here = layer.open ? use.tap.row * layer.columns.taps + use.tap.column
                                     : use.tap.row * (layer.rows.dilation * layer.columns.pixels) +
                                           use.tap.column * layer.columns.dilation;
        code.assign(
            distance,
            ir::select(open, ir::select(ir::less(input.value, held), distance, here), distance));
      }
      const Expr larger = ir::lanewise(ir::Op::MaxOrSecond, held, input.value);
      code.assign(held, ir::select(open, larger, held));
    }
  });
  loops.store(tile, best);
  if (layer.indices)
    (layer.open ? store_open_indices : store_indices)(code, layer, loops, tile, distances);
}

Expr divisor(const WindowLayer& layer, const Expr& row, const Expr& column) {
  const Expr taps = layer.rows.counted_taps(row, layer.image().extent(2)) *
                    layer.columns.counted_taps(column, layer.image().extent(3));
  return ir::cast(ir::kFloat32, taps);
}

void average(ir::Builder& code, const WindowLayer& layer, const WindowLoops& loops,
             const WindowTile& tile) {
  std::vector<Expr> sums = loops.variables("sum", 0);
  loops.each_input(tile, [&](const SourceVector& input) {
    const Expr term = layer.backward()
                          ? code.let("term", input.value / divisor(layer, input.row, input.column))
                          : input.value;
    for (const SourceVector::TapUse& use : input.uses) {
      code.assign(sums[use.target], sums[use.target] + term);
    }
  });
  if (!layer.backward()) {
    for (const TargetVector& output : loops.outputs(tile)) {
      sums[output.target] = sums[output.target] / divisor(layer, output.row, output.column);
    }
  }
  loops.store(tile, sums);
}

}  // namespace

void emit_pooling(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles,
                  const Target& target) {
  const WindowLoops loops{code, layer, tiles, target};
  const auto pool = layer.op == graph::Opcode::MaxPool ? maximum : average;
  loops.stage("pool", [&](const WindowTask& task) {
    loops.each_strip(task, [&](const Strip& strip) {
      loops.each_tile(strip, [&](const WindowTile& tile) { pool(code, layer, loops, tile); });
    });
  });
}

}  // namespace aoe::compiler::cpu::window
