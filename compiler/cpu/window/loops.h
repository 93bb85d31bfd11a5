// The loops that the window operators share: over tasks, over a task's strips, and over a strip's
// tiles.
//
// If lanes run along channels, a tensor with another layout is transposed band by band. If lanes
// run along columns, each lane is a tile, and masks keep the lanes inside the row. With
// `by_pixels`, a strip is only one tile wide.
#pragma once

#include <functional>
#include <vector>

#include "compiler/cpu/band.h"
#include "compiler/cpu/window/tasks.h"

namespace aoe::compiler::cpu::window {

struct WindowTask {
  ir::Expr part;  ///< Which share of the bands it takes.
  ir::Range strips;
};

struct Strip {
  ir::Expr image;
  ir::Expr number;  ///< Its index among the task's strips.
  ir::Expr channel;
  ir::Expr active;  ///< The number of channels in it.
  ir::Range tile_rows;
  ir::Range tile_columns;
  Pixels source;
  Pixels target;
};

struct WindowTile {
  Strip strip;
  ir::Expr row;
  ir::Expr column;     ///< The column of the first lane.
  bool whole = false;  ///< Whether `AxisTiling::is_whole` holds along both axes.
};

struct Tap {
  ir::Expr row;
  ir::Expr column;
};

/// A vector that has been loaded from the source, and the targets that use it.
struct SourceVector {
  ir::Expr value;
  /// A mask of the lanes that are not padding, or 1 if none is. Padding lanes hold zero.
  ir::Expr live;
  ir::Expr row;
  ir::Expr column;

  struct TapUse {
    std::size_t target = 0;
    Tap tap;
    Tap tap_in_group;
  };
  std::vector<TapUse> uses;
};

/// A vector of the target.
struct TargetVector {
  std::size_t target = 0;
  ir::Expr row;
  ir::Expr column;
  ir::Expr active;
  ir::Expr pointer;
};

class WindowLoops {
 public:
  using SourceBody = std::function<void(const SourceVector&)>;

  WindowLoops(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles,
              const Target& target)
      : code_(code), layer_(layer), tiles_(tiles), tasks_(code, layer, tiles, target) {}

  /// The axis of the tensors along which lanes run.
  [[nodiscard]] std::size_t lane_axis() const { return along_columns() ? 3 : 1; }
  [[nodiscard]] bool along_columns() const { return tiles_.schedule.along_columns != 0; }

  void stage(const std::string& name, const std::function<void(const WindowTask&)>& body) const;
  void each_strip(const WindowTask& task, const std::function<void(const Strip&)>& body) const;
  void each_tile(const Strip& strip, const std::function<void(const WindowTile&)>& body) const;
  /// Calls `body(first tap)` for each group of taps.
  void each_group(const std::function<void(const Tap&)>& body) const;
  /// Loads the source vectors for all taps, from the last tap to the first.
  void each_input(const WindowTile& tile, const SourceBody& body) const;
  /// The same for only the group of taps that starts at `first`.
  void each_input(const WindowTile& tile, const Tap& first, const SourceBody& body) const;

  /// Declares a variable for each target of a tile.
  [[nodiscard]] std::vector<ir::Expr> variables(const std::string& name, double value) const;
  /// All targets of a tile, including any that lie outside the tensor.
  [[nodiscard]] std::vector<TargetVector> outputs(const WindowTile& tile) const;
  /// Visits the targets that lie inside the tensor.
  void each_output(const WindowTile& tile,
                   const std::function<void(const TargetVector&)>& body) const;
  /// Applies the epilogue to each target's value, and stores it.
  void store(const WindowTile& tile, std::vector<ir::Expr> values) const;

 private:
  void read_row(const WindowTile& tile, const ir::Expr& start, const SourceRead& row,
                const Tap& first, const SourceBody& body) const;
  [[nodiscard]] SourceVector load_columns(const WindowTile& tile, const ir::Expr& pointer,
                                          std::int64_t offset) const;
  void prefetch(const WindowTile& tile, const Buffer& buffer, std::int64_t rows,
                std::int64_t columns) const;

  ir::Builder& code_;
  const WindowLayer& layer_;
  const WindowTiling& tiles_;
  WindowTasks tasks_;
};

}  // namespace aoe::compiler::cpu::window
