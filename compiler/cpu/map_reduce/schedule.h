// How a chain's loops are unrolled, and dealt out to tasks.
#pragma once

#include <cstdint>

#include "compiler/cpu/map_reduce/chain.h"

namespace aoe::kernels::map_reduce {

enum class Prefetch : std::uint8_t {
  None,
  /// The next tile, while the later passes over this one leave the memory idle.
  Tile,
  /// Further along the sweep, for strides and page ends that the hardware does not follow.
  Ahead,
};

/// The values of the knobs.
struct Choices {
  /// Tasks that share the tiles.
  std::int64_t blocks = 1;
  /// Tasks that share each sweep. With more than one, every pass is a stage, and the next adds up
  /// the partial results in order.
  std::int64_t parts = 1;
  /// A tile: this many rows or vectors, along the innermost held axis, are swept together.
  std::int64_t jam = 1;
  /// Steps of a sweep in one iteration, each with its own accumulators.
  std::int64_t unroll = 1;
  /// Keeps costly values in the thread's scratch from one pass to the next.
  bool cache = false;
  Prefetch prefetch = Prefetch::None;
  /// Unless 0, a task takes this many rows across every tile before it goes on: see `bands.h`.
  std::int64_t band = 0;
};

/// What the choices come to for a chain.
struct Schedule {
  Schedule(const Chain& chain, const Choices& wanted);

  /// With the counts of tasks that there really are.
  Choices choices;
  /// Tiles along each held axis, and in all.
  graph::Dims tile_grid;
  std::int64_t tiles = 1;
  std::int64_t tiles_per_block = 1;
  /// Along each swept axis: the number of parts, and the elements in each but the last.
  graph::Dims part_grid;
  graph::Dims part_size;
  /// The steps of one task's sweep.
  std::int64_t part_units = 1;
};

}  // namespace aoe::kernels::map_reduce
