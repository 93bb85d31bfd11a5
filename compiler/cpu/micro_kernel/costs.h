// The constants of the contraction's cost model that depend on the chip.
#pragma once

#include "target/chip.h"

namespace aoe::compiler::cpu {

/// These are fitted to measured tilings, so they allow for overlap with the arithmetic.
struct Costs {
  // Bandwidths beyond L2, in bytes a cycle for one core.
  double first_read = 6;
  double weights_read = 6;  ///< For prepacked weights, which other layers have evicted.
  double points_read = 6;   ///< The same after Winograd's transform, which is prefetched.
  double reread = 6;        ///< For data that is still in L3.
  double write = 6;

  // Times, in cycles.
  double copy = 3.5;       ///< To copy one vector.
  double transpose = 6.5;  ///< To transpose one vector.
  double tile = 40;        ///< To enter and leave a register tile.
  double run = 2;          ///< To start a tile's innermost loop.
  double result = 3.5;     ///< To finish one vector of a tile's results.
  double point_result = 5;
  double load = 0.15;  ///< Lost for each load, even if a load port is free.

  // Penalty factors.
  double packing_wait = 2;  ///< For the reads of a task that packs.
  double spill = 5;         ///< For Winograd's scratch that does not fit in L2.
  double masked = 1;        ///< For steps that use masked loads.
  /// The fraction of a task for which the other threads wait at the end of a stage.
  double straggling = 0.03;
  /// The size of piece at which reading scattered pieces takes twice as long as reading a stream.
  double short_piece_bytes = 0;
};

/// Where the inner product's estimate differs. Only AMD's AVX-512 chips have that algorithm, and
/// these were fitted on a Zen 5.
struct InnerProductCosts {
  // Times, in cycles.
  double scale_vector = 4;
  double scale_row = 90;  ///< To finish a row's header.
  double result = 4;      ///< To correct and unscale one vector of results.

  // Factors on the tile's time in a convolution. Packing every window of an image takes back some
  // of the gain, and packing a filter for each call the rest.
  double windows = 1.1;
  double windows_and_filter = 1.4;

  // Factors on the time of reading from memory.
  double row_wait = 0.7;    ///< Scaling reads whole rows in order, which the hardware prefetches.
  double weights_wait = 3;  ///< Weights that no tile has prefetched stall the faster loop longer.

  double short_runs = 0.2;  ///< The most that writing results in short runs adds.
  double l1_share = 0.8;    ///< The part of L1 that the held tile can use.
};
inline constexpr InnerProductCosts kInnerProductCosts;

/// The figures for AMD's AVX-512 chips were fitted on a Zen 5, and those for 256-bit vectors on a
/// Zen 3. Both have a fast L3. The others were fitted on an Ice Lake.
inline Costs costs_of(const target::Chip& chip) {
  if (chip.has_separate_adders()) {
    return {.first_read = 7,
            .weights_read = 4,
            .reread = 26,
            .write = 14,
            .copy = 7,
            .transpose = 11,
            .tile = 60,
            .spill = 1.5,
            .straggling = 0.02};
  }
  if (chip.vector_bits() != 256) return {};
  return {.weights_read = 1.8,
          .points_read = 4.3,
          .reread = 22,
          .write = 24,
          .copy = 7,
          .transpose = 11,
          .tile = 20,
          .run = 6,
          .result = 1.8,
          .point_result = 1.5,
          .load = 0.1,
          .packing_wait = 1,
          .spill = 2.5,
          .masked = 1.3,
          .straggling = 0.16,
          .short_piece_bytes = 160};
}

}  // namespace aoe::compiler::cpu
