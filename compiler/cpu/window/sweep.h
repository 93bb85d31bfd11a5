// The loops that the windowed operators share: tasks, their strips, and the tiles of a strip.
//
// With lanes along channels, a tensor of another layout passes through a band. With lanes along
// columns, each lane is a tile of its own, and masks keep the lanes inside the row.
// In the order of pixels, a strip is only one tile wide.
#pragma once

#include <functional>
#include <vector>

#include "compiler/cpu/band.h"
#include "compiler/cpu/window/tiles.h"

namespace aoe::kernels::window {

struct Task {
  ir::Expr part;  ///< Its share of the bands.
  ir::Range strips;
};

struct Strip {
  ir::Expr image;
  ir::Expr number;  ///< Among the task's.
  ir::Expr channel;
  ir::Expr active;  ///< Its channels.
  ir::Range tile_rows;
  ir::Range tile_columns;
  Pixels source;
  Pixels target;
};

struct Tile {
  Strip strip;
  ir::Expr row;
  ir::Expr column;  ///< Of the first lane.
};

struct Tap {
  ir::Expr row;
  ir::Expr column;
};

/// A vector of the source, and the targets that it meets.
struct Sample {
  ir::Expr value;
  /// The mask of the lanes that are not padding, or 1. The others hold zero.
  ir::Expr live;
  ir::Expr row;
  ir::Expr column;

  struct Use {
    std::size_t target = 0;
    Tap tap;
    Tap tap_in_group;
  };
  std::vector<Use> uses;
};

/// A vector of the target.
struct Place {
  std::size_t target = 0;
  ir::Expr row;
  ir::Expr column;
  ir::Expr active;
  ir::Expr pointer;
};

class Sweep {
 public:
  using SampleBody = std::function<void(const Sample&)>;

  Sweep(ir::Builder& code, const Problem& problem, const Tiles& tiles)
      : code_(code), problem_(problem), tiles_(tiles) {}

  /// The axis of the tensors along which lanes run.
  [[nodiscard]] std::size_t lane_axis() const { return along_columns() ? 3 : 1; }
  [[nodiscard]] bool along_columns() const { return tiles_.schedule.along_columns != 0; }

  void stage(const std::string& name, const std::function<void(const Task&)>& body) const;
  void each_strip(const Task& task, const std::function<void(const Strip&)>& body) const;
  void each_tile(const Strip& strip, const std::function<void(const Tile&)>& body) const;
  /// `body(first tap)`
  void each_group(const std::function<void(const Tap&)>& body) const;
  /// For every tap, from last to first.
  void each_sample(const Tile& tile, const SampleBody& body) const;
  /// For the group of taps that starts at `first`.
  void each_sample(const Tile& tile, const Tap& first, const SampleBody& body) const;

  /// A variable for each target of a tile.
  [[nodiscard]] std::vector<ir::Expr> variables(const std::string& name, double value) const;
  /// The places of a tile, whether or not they lie in the tensor.
  [[nodiscard]] std::vector<Place> places(const Tile& tile) const;
  /// Only those that do.
  void each_place(const Tile& tile, const std::function<void(const Place&)>& body) const;
  /// Writes a value for each target, after the epilogue.
  void store(const Tile& tile, std::vector<ir::Expr> values) const;

 private:
  void sample_row(const Tile& tile, const ir::Expr& start, const Visit& row, const Tap& first,
                  const SampleBody& body) const;
  [[nodiscard]] Sample load_columns(const Tile& tile, const ir::Expr& pointer,
                                    std::int64_t offset) const;
  void prefetch(const Tile& tile, const Buffer& buffer, std::int64_t rows,
                std::int64_t columns) const;

  ir::Builder& code_;
  const Problem& problem_;
  const Tiles& tiles_;
};

}  // namespace aoe::kernels::window
