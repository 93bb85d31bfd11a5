// How a chain's loops are unrolled, and divided among tasks.
#pragma once

#include <cstdint>

#include "compiler/cpu/map_reduce/chain.h"

namespace aoe::compiler::cpu::map_reduce {

/// Longer float32 sums lose accuracy, so they are split whatever the knobs say.
inline constexpr std::int64_t kMaxTerms = 4096;

enum class Prefetch : std::uint8_t {
  None,
  /// Prefetch the next tile, while the later passes over this one leave memory idle.
  Tile,
  /// Prefetch further along the pass, for strides and page ends that the hardware does not follow.
  Ahead,
};

/// The values of the knobs.
struct ChainKnobs {
  /// The number of tasks among which the tiles are divided.
  std::int64_t blocks = 1;
  /// The number of tasks that share each pass over a tile. With more than one, every pass is a
  /// stage, and the next stage combines the partial results in a fixed order.
  std::int64_t parts = 1;
  /// The size of a tile (unroll-and-jam): this many rows or vectors of the innermost outer axis go
  /// through a pass together.
  std::int64_t jam = 1;
  /// The steps of a pass in one loop iteration. Each has its own accumulators.
  std::int64_t unroll = 1;
  /// Whether to keep costly values in the thread's scratch from one pass to the next.
  bool cache = false;
  Prefetch prefetch = Prefetch::None;
  /// If not 0, a task processes this many rows of every tile before the next rows. See `bands.h`.
  std::int64_t band = 0;
};

/// The tiles and tasks that the knobs give for a chain, at its typical sizes.
struct MapReduceSchedule {
  MapReduceSchedule(const Chain& chain, const ChainKnobs& wanted);

  /// The knobs, reduced to what the chain can use.
  ChainKnobs settings;
  /// The number of tiles along each outer axis, and in total.
  graph::Dims tile_grid;
  std::int64_t tiles = 1;
  std::int64_t tiles_per_block = 1;
  /// For each pass axis: the number of parts, and the elements in each part but the last.
  graph::Dims part_grid;
  graph::Dims part_size;
  /// The steps in one task's part of a pass.
  std::int64_t part_units = 1;
};

}  // namespace aoe::compiler::cpu::map_reduce
