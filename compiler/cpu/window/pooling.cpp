#include "compiler/cpu/window/pooling.h"

#include <array>
#include <limits>

#include "compiler/cpu/window/sweep.h"

namespace aoe::kernels::window {
namespace {

using ir::Expr;

void store_indices(ir::Builder& code, const Problem& problem, const Sweep& sweep, const Tile& tile,
                   const std::vector<Expr>& distances) {
  const graph::Dims& strides = problem.indices->type.strides;
  const std::size_t axis = sweep.lane_axis();
  sweep.each_place(tile, [&](const Place& place) {
    Expr corner = ir::splat(problem.rows.start(place.row) * problem.columns.pixels +
                            problem.columns.start(place.column));
    if (sweep.along_columns()) corner = corner + ir::iota() * ir::splat(problem.columns.stride);
    const std::array position{tile.strip.image, tile.strip.channel, place.row, place.column};
    code.store(code.argument(problem.indices->id) + offset_of(position, strides),
               corner + distances[place.target], place.active, strides[axis]);
  });
}

/// PyTorch takes a window's last NaN, or else the first of its largest values. Going backwards,
/// that is any value that is not smaller, until a NaN is held; so -∞ wins over padding by itself.
void maximum(ir::Builder& code, const Problem& problem, const Sweep& sweep, const Tile& tile) {
  const std::vector<Expr> best = sweep.variables("best", -std::numeric_limits<double>::infinity());
  const std::vector<Expr> distances =
      problem.indices ? sweep.variables("distance", 0) : std::vector<Expr>{};
  sweep.each_sample(tile, [&](const Sample& sample) {
    for (const Sample::Use& use : sample.uses) {
      const Expr& held = best[use.target];
      const Expr open = code.let("open", ir::both(ir::equal(held, held), sample.live));
      if (problem.indices) {
        const Expr& distance = distances[use.target];
        const Expr here = use.tap.row * (problem.rows.dilation * problem.columns.pixels) +
                          use.tap.column * problem.columns.dilation;
        code.assign(
            distance,
            ir::select(open, ir::select(ir::less(sample.value, held), distance, here), distance));
      }
      const Expr larger = ir::call(ir::Op::MaxOrSecond, ir::Type::Vector, {held, sample.value});
      code.assign(held, ir::select(open, larger, held));
    }
  });
  sweep.store(tile, best);
  if (problem.indices) store_indices(code, problem, sweep, tile, distances);
}

/// The number of taps that count in a window's average.
Expr divisor(const Problem& problem, const Expr& row, const Expr& column) {
  const Expr taps = problem.rows.counted_taps(row) * problem.columns.counted_taps(column);
  return ir::cast(ir::Type::Float, taps);
}

void average(ir::Builder& code, const Problem& problem, const Sweep& sweep, const Tile& tile) {
  std::vector<Expr> sums = sweep.variables("sum", 0);
  sweep.each_sample(tile, [&](const Sample& sample) {
    const Expr term =
        problem.backward()
            ? code.let("term", sample.value / divisor(problem, sample.row, sample.column))
            : sample.value;
    for (const Sample::Use& use : sample.uses) {
      code.assign(sums[use.target], sums[use.target] + term);
    }
  });
  if (!problem.backward()) {
    for (const Place& place : sweep.places(tile)) {
      sums[place.target] = sums[place.target] / divisor(problem, place.row, place.column);
    }
  }
  sweep.store(tile, sums);
}

}  // namespace

void emit_pooling(ir::Builder& code, const Problem& problem, const Tiles& tiles) {
  const Sweep sweep{code, problem, tiles};
  const auto pool = problem.op == graph::Opcode::MaxPool ? maximum : average;
  sweep.stage("pool", [&](const Task& task) {
    sweep.each_strip(task, [&](const Strip& strip) {
      sweep.each_tile(strip, [&](const Tile& tile) { pool(code, problem, sweep, tile); });
    });
  });
}

}  // namespace aoe::kernels::window
