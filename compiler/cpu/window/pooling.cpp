#include "compiler/cpu/window/pooling.h"

#include <array>
#include <limits>

#include "compiler/cpu/window/loops.h"

namespace aoe::compiler::cpu::window {
namespace {

using ir::Expr;

void store_indices(ir::Builder& code, const WindowLayer& layer, const WindowLoops& loops,
                   const WindowTile& tile, const std::vector<Expr>& distances) {
  const graph::Dims& strides = layer.indices->type.strides;
  const std::size_t axis = loops.lane_axis();
  loops.each_output(tile, [&](const TargetVector& output) {
    Expr corner = code.splat(layer.rows.start(output.row) * layer.columns.pixels +
                             layer.columns.start(output.column));
    if (loops.along_columns()) corner = corner + code.iota() * code.splat(layer.columns.stride);
    const std::array position{tile.strip.image, tile.strip.channel, output.row, output.column};
    code.store(code.argument(layer.indices->id) + offset_of(position, strides),
               corner + distances[output.target], output.active, strides[axis]);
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
        const Expr here = use.tap.row * (layer.rows.dilation * layer.columns.pixels) +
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
  if (layer.indices) store_indices(code, layer, loops, tile, distances);
}

Expr divisor(const WindowLayer& layer, const Expr& row, const Expr& column) {
  const Expr taps = layer.rows.counted_taps(row) * layer.columns.counted_taps(column);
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

void emit_pooling(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles) {
  const WindowLoops loops{code, layer, tiles};
  const auto pool = layer.op == graph::Opcode::MaxPool ? maximum : average;
  loops.stage("pool", [&](const WindowTask& task) {
    loops.each_strip(task, [&](const Strip& strip) {
      loops.each_tile(strip, [&](const WindowTile& tile) { pool(code, layer, loops, tile); });
    });
  });
}

}  // namespace aoe::compiler::cpu::window
