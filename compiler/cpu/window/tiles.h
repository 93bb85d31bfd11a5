// A tiling of the window family, and the counts that follow from it.
#pragma once

#include <cstdint>

#include "compiler/cpu/window/walk.h"
#include "target/chip.h"

namespace aoe::kernels::window {

inline constexpr std::int64_t kPrefetchSource = 1;
inline constexpr std::int64_t kPrefetchTarget = 2;

/// The knobs, in order.
struct Schedule {
  /// Whether a vector holds neighbouring columns of one channel, or channels of one pixel.
  std::int64_t along_columns = 0;
  std::int64_t rows = 1;      ///< Of windows in a register tile.
  std::int64_t columns = 1;   ///< Likewise.
  std::int64_t band = 1;      ///< The rows of tiles done before the next channels.
  std::int64_t block = 1;     ///< The strips side by side in a task.
  std::int64_t split = 1;     ///< The tasks among which the bands are dealt.
  std::int64_t prefetch = 0;  ///< A sum of `kPrefetchSource` and `kPrefetchTarget`.
  /// Whether a column of tiles goes through all of a task's channels before the next one starts.
  /// Each row of a channels-last tensor is then one stream, in the order of its addresses.
  std::int64_t by_pixels = 0;
};

/// A strip is one band of one image, in the channels that a vector holds.
struct Tiles {
  Tiles(const Problem& problem, const Schedule& chosen, const target::Chip& chip);

  Schedule schedule;
  std::int64_t lanes;
  Walk columns;
  Walk rows;
  std::int64_t strip_channels;
  std::int64_t strips;  ///< In a band.
  std::int64_t bands_per_image;
  std::int64_t bands;
  /// Whether the filter, or a group of its gradient's taps, stays in registers.
  bool holds_filter;

  [[nodiscard]] std::int64_t size() const { return rows.size() * columns.size(); }
  [[nodiscard]] std::int64_t group() const { return rows.group() * columns.group(); }
  /// For one group of taps in a tile.
  [[nodiscard]] std::int64_t loads() const {
    return std::ssize(rows.visits()) * std::ssize(columns.visits());
  }
  [[nodiscard]] std::int64_t blocks() const { return ir::ceil_div(strips, schedule.block); }
  [[nodiscard]] std::int64_t tasks() const { return blocks() * schedule.split; }

  /// With lanes along columns: the tiles of a row whose vectors need no mask.
  struct Interior {
    std::int64_t begin;
    std::int64_t end;
  };
  [[nodiscard]] Interior interior() const;
};

/// Whether lanes can run along columns.
bool suits_columns(const Problem& problem, const target::Chip& chip);

}  // namespace aoe::kernels::window
