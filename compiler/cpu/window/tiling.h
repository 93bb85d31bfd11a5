// A tiling of the window family, and the counts that follow from it.
#pragma once

#include <cstdint>

#include "compiler/cpu/window/axis_tiling.h"
#include "target/chip.h"

namespace aoe::compiler::cpu::window {

inline constexpr std::int64_t kPrefetchSource = 1;
inline constexpr std::int64_t kPrefetchTarget = 2;

/// The knobs, in order.
struct WindowSchedule {
  /// If 1, a vector holds adjacent columns of one channel. If 0, it holds channels of one pixel.
  std::int64_t along_columns = 0;
  std::int64_t rows = 1;      ///< The height of a register tile, in windows.
  std::int64_t columns = 1;   ///< Its width.
  std::int64_t band = 1;      ///< The rows of tiles in a band.
  std::int64_t block = 1;     ///< The strips of a band that one task takes.
  std::int64_t split = 1;     ///< The tasks among which the bands are divided.
  std::int64_t prefetch = 0;  ///< The bits `kPrefetchSource` and `kPrefetchTarget`.
  /// Whether a tile goes through all of a task's channels before the next tile starts. Each row of
  /// a channels-last tensor is then read in address order.
  std::int64_t by_pixels = 0;
};

/// The counts that follow from a schedule, at the typical sizes. A strip is one band of one image,
/// for the channels of one vector.
struct WindowTiling {
  WindowTiling(const WindowLayer& layer, const WindowSchedule& chosen, const target::Chip& chip);

  WindowSchedule schedule;
  std::int64_t lanes;
  AxisTiling columns;
  AxisTiling rows;
  std::int64_t strip_channels;
  std::int64_t strips;  ///< The strips in a band.
  std::int64_t bands_per_image;
  std::int64_t bands;
  /// Whether the filter, or a group of its gradient's taps, stays in registers.
  bool holds_filter;

  [[nodiscard]] std::int64_t size() const { return rows.size() * columns.size(); }
  [[nodiscard]] std::int64_t group() const { return rows.group() * columns.group(); }
  /// The source vectors that a tile loads for one group of taps.
  [[nodiscard]] std::int64_t loads() const {
    return std::ssize(rows.reads()) * std::ssize(columns.reads());
  }
  [[nodiscard]] std::int64_t blocks() const { return ir::ceil_div(strips, schedule.block); }
  [[nodiscard]] std::int64_t tasks() const { return blocks() * schedule.split; }

  /// If lanes run along columns: the range of a row's tiles whose vectors need no mask.
  struct Interior {
    std::int64_t begin;
    std::int64_t end;
  };
  [[nodiscard]] Interior interior() const;
};

/// Whether lanes can run along columns.
bool suits_columns(const WindowLayer& layer, const target::Chip& chip);

}  // namespace aoe::compiler::cpu::window
