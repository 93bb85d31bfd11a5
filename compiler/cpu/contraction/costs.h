// The figures in a contraction's estimate that differ from one kind of chip to another.
#pragma once

#include "target/chip.h"

namespace aoe::kernels {

/// They are fitted to timed tilings, so they include what overlaps with the arithmetic.
struct Costs {
  // Bytes a cycle that one core moves to or from beyond its L2.
  double first_read = 6;
  double weights_read = 6;  ///< Of a prepared operand, which a whole model has since pushed out.
  double points_read = 6;   ///< Likewise in Winograd's domain, which is all fetched ahead.
  double reread = 6;        ///< Of what L3 still holds.
  double write = 6;

  // Cycles.
  double copy = 3.5;       ///< Of a vector.
  double transpose = 6.5;  ///< Likewise.
  double tile = 40;        ///< To enter and leave one.
  double run = 2;          ///< To start its innermost loop.
  double result = 3.5;     ///< To finish one of its vectors.
  double point_result = 5;
  double load = 0.15;  ///< That each load steals from the multiply-adds, even with ports to spare.

  // Factors.
  double packing_wait = 2;  ///< On the reads of a task that packs.
  double spill = 5;         ///< On Winograd's scratch beyond L2.
  double masked = 1;        ///< On steps whose vectors may each be cut short.
  /// The share of one task that the other threads wait for at the end.
  double straggling = 0.03;
  /// Reading pieces of this many bytes from longer runs takes twice as long.
  double short_piece_bytes = 0;
};

/// The AVX2 figures are a Zen 3's, whose L3 is fast. The others are an Ice Lake's.
inline Costs costs_of(const target::Chip& chip) {
  if (chip.isa != target::Isa::Avx2) return {};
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

}  // namespace aoe::kernels
