// Finds the channels of a weight gradient's data that hold a huge value.
//
// The results alone cannot show this: an outlier may reach nearly all of them, and a tap that it
// misses looks like one that is small by chance. So the transformed data is sampled. A channel has
// an outlier if its largest magnitude is far above every channel's geometric mean, in the same
// vector. That mean leaves out zeros, and a few outliers hardly move it.
#pragma once

#include <functional>

#include "compiler/cpu/contraction/winograd/transform.h"

namespace aoe::compiler::cpu::contraction {

/// Covers one block of `channels`, whose points have `layout`.
class DataOutliers {
 public:
  /// The result's vectors run along these channels if `in_lanes`, and otherwise its images do.
  DataOutliers(ir::Builder& code, const TiledImage& data, const PointLayout& layout,
               ir::Range channels, bool in_lanes);

  /// Takes in the first `tiles` tiles of a block of points.
  void add(const ir::Expr& points, const ir::Expr& tiles) const;
  /// Returns the function for `OutlierGuard::lanes_with_outliers`.
  [[nodiscard]] std::function<ir::Expr(const TileRow&)> finish() const;

 private:
  void each_vector(const ir::Builder::IndexedBody& body) const;

  ir::Builder& code_;
  const TiledImage& data_;
  const PointLayout& layout_;
  ir::Range channels_;
  bool in_lanes_;
  // Each has a float for each channel.
  ir::Expr largest_;
  ir::Expr log_sums_;
  ir::Expr counts_;
};

}  // namespace aoe::compiler::cpu::contraction
