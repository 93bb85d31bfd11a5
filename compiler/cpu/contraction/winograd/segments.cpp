#include "compiler/cpu/contraction/winograd/segments.h"

#include <algorithm>

#include "compiler/cpu/contraction/open_loops.h"

namespace aoe::compiler::cpu::contraction {

using ir::Expr;

void each_segment(ir::Builder& code, const TiledImage& tiled, const ir::Range& tiles,
                  const std::function<void(const Segment&)>& body) {
  std::vector<Expr> grid = tiled.open.value().grid;
  for (Expr& extent : grid) extent = code.let("extent", extent);
  const std::int64_t gap = tiled.column_dilation;
  each_line(code, grid, tiles, [&](const Line& line) {
    const Expr& first = line.position[2];
    code.loop("sequence", gap, [&](const Expr& phase) {
      // The first `longer` sequences have one more tile than the others.
      const Expr longer = grid[2] % gap;
      const auto start = [&](const Expr& one) {
        return gap == 1 ? one * grid[2] : one * (grid[2] / gap) + ir::min(one, longer);
      };
      const Expr begin = code.let("sequence_start", start(phase));
      const Expr end = code.let("end", ir::min(start(phase + 1), first + line.count));
      code.loop("segment", ir::max(begin, first), end, kSegmentTiles, [&](const Expr& tile) {
        body({line.position[0], line.position[1],
              code.let("first_tile", (tile - begin) * gap + phase),
              code.let("tiles", ir::min(end - tile, kSegmentTiles)),
              code.let("before", line.before + tile - first)});
      });
    });
  });
}

void prefetch_segments(ir::Builder& code, PrefetchQueue& queue, const TiledImage& tiled,
                       const Expr& image, const ir::Range& tiles, const ir::Range& channels) {
  const std::int64_t usual_tiles = std::min({tiled.tiles_per_band, kSegmentTiles, tiles.max_count});
  each_segment(code, tiled, tiles, [&](const Segment& segment) {
    // The rows that windows share with the band above were read with that band.
    const Expr top =
        code.let("top", tiled.row(segment.band, tiled.window() - tiled.step) - tiled.pad_top);
    const Expr left = code.let("left", tiled.column(segment.first_tile, 0));
    const auto pixels = [&](std::size_t axis, const Expr& from, std::int64_t gap, const Expr& count,
                            std::int64_t usual) {
      const Expr inside = ir::max(tiled.extent(axis) - from + (gap - 1), 0) / gap;
      return box_axis(code.let("pixels", ir::min(count, inside)), usual, tiled.stride(axis) * gap);
    };
    queue.add(image + segment.image * tiled.stride(0) + channels.begin + top * tiled.stride(2) +
                  left * tiled.stride(3),
              {{channels.count, channels.max_count, 1},
               pixels(3, left, tiled.column_dilation, segment.tiles * tiled.step,
                      usual_tiles * tiled.step),
               pixels(2, top, tiled.row_dilation, tiled.step, tiled.step)},
              ir::ceil_div(tiles.max_count, usual_tiles));
  });
}

}  // namespace aoe::compiler::cpu::contraction
