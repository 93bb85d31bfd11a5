// A loop over a shape that steps through a few strided tensors at once, row by row.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "graph/tensor.h"

namespace aoe::host {

template <std::size_t kOperands>
class StridedLoop {
 public:
  using Offsets = std::array<std::int64_t, kOperands>;
  struct Axis {
    std::int64_t size;
    Offsets strides;
  };

  /// Adds an axis outside those so far. It is merged with the last one if the strides allow it.
  void add_outer(std::int64_t size, const Offsets& strides) {
    if (size == 1) return;
    bool merges = rank > 0;
    for (std::size_t k = 0; merges && k < kOperands; ++k)
      merges = strides[k] == axes[rank - 1].strides[k] * axes[rank - 1].size;
    if (merges) {
      axes[rank - 1].size *= size;
    } else {
      axes.at(rank++) = {size, strides};
    }
  }

  /// The strides within a row.
  [[nodiscard]] Offsets steps() const { return rank > 0 ? axes[0].strides : Offsets{}; }

  /// Calls `row(index, offsets, count)` for runs that cover the elements in [first, end).
  template <class Row>
  void walk(std::int64_t first, std::int64_t end, const Row& row) const {
    Offsets at{};
    if (rank == 0) return row(0, at, 1);
    std::array<std::int64_t, kMostAxes> place;
    const auto move = [&](std::size_t axis, std::int64_t by) {
      place[axis] += by;
      for (std::size_t k = 0; k < kOperands; ++k) at[k] += by * axes[axis].strides[k];
    };
    std::int64_t rest = first;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      place[axis] = 0;
      if (rest == 0) continue;
      move(axis, rest % axes[axis].size);
      rest /= axes[axis].size;
    }
    while (first < end) {
      const std::int64_t count = std::min(end - first, axes[0].size - place[0]);
      row(first, at, count);
      first += count;
      move(0, -place[0]);
      for (std::size_t axis = 1; axis < rank; ++axis) {
        move(axis, 1);
        if (place[axis] < axes[axis].size) break;
        move(axis, -place[axis]);
      }
    }
  }

  /// `Tile` doubles a tensor's axes.
  static constexpr std::size_t kMostAxes = 2 * graph::kMaxRank;
  std::array<Axis, kMostAxes> axes;  ///< The innermost is first.
  std::size_t rank = 0;
};

}  // namespace aoe::host
