// Cuts a range of an open image's tiles into pieces that the transforms take one at a time.
//
// The tiles are numbered band by band. With a dilation of d, a band has d interleaved sequences of
// tiles, and those are numbered one after another. So neighbours in a piece share their columns.
#pragma once

#include <functional>

#include "compiler/cpu/contraction/winograd/transform.h"

namespace aoe::compiler::cpu::contraction {

/// The most tiles in a segment. Its transform then stays in L1.
inline constexpr std::int64_t kSegmentTiles = 16;

/// Tiles that follow each other in one band.
struct Segment {
  ir::Expr image;
  ir::Expr band;        ///< Within the image.
  ir::Expr first_tile;  ///< As `TiledImage::column` counts them.
  ir::Expr tiles;
  ir::Expr before;  ///< How many tiles of the range precede them.
};

void each_segment(ir::Builder& code, const TiledImage& tiled, const ir::Range& tiles,
                  const std::function<void(const Segment&)>& body);

/// Queues the pixels that a range of tiles covers, in the tensor at `image`.
void prefetch_segments(ir::Builder& code, PrefetchQueue& queue, const TiledImage& tiled,
                       const ir::Expr& image, const ir::Range& tiles, const ir::Range& channels);

}  // namespace aoe::compiler::cpu::contraction
