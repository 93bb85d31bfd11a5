// A tiling's bands and tasks at the sizes of a call.
#pragma once

#include <optional>

#include "compiler/cpu/window/tiling.h"
#include "compiler/generator.h"

namespace aoe::compiler::cpu::window {

/// With fixed sizes, all are the tiling's numbers. Otherwise the tasks take bands and strips as the
/// knobs ask, and more strips if there are too few bands.
class WindowTasks {
 public:
  WindowTasks(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles,
              const Target& target);

  /// The tasks among which the bands are divided, and those among which the strips are.
  [[nodiscard]] const ir::Expr& split() const { return split_; }
  [[nodiscard]] ir::Expr blocks() const { return strips_ ? strips_->count() : tiles_.blocks(); }
  ir::Range strips_of(ir::Builder& code, const ir::Expr& block) const;

  /// Whether the image is a single row of open length. Its bands are then segments of that row,
  /// each small enough to stay in L2 while the strips go over it.
  [[nodiscard]] bool segmented() const { return segmented_; }
  struct BandPlace {
    ir::Expr image;
    ir::Range tile_rows;
    ir::Range tile_columns;
  };
  [[nodiscard]] const ir::Expr& bands() const { return bands_; }
  BandPlace place_of(ir::Builder& code, const ir::Expr& band) const;

 private:
  const WindowTiling& tiles_;
  bool segmented_;
  ir::Expr images_;
  ir::Expr bands_per_image_;
  Split segments_;
  ir::Expr bands_;
  ir::Expr split_;
  std::optional<Split> strips_;
};

}  // namespace aoe::compiler::cpu::window
