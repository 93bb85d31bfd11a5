// Finds the tiles in which Winograd's algorithm spreads a NaN, an infinity or a huge value.
//
// Each result of a tile is a sum of all the tile's points. Its rounding error is therefore
// proportional to the largest point, however small the result is. A tile fails the check if a point
// is not finite, or if all channels of some pixel are far smaller than the largest point.
//
// A weight gradient differs in two ways. First, an outlier in one channel of an operand may reach
// only one lane, so a lane that is far larger than the others is checked separately. Second, a
// channel that is nearly always zero gives taps of exactly zero, so a tile also passes if it is no
// larger than earlier tiles that passed. Outliers may reach those lanes and tiles too, so a lane
// whose data has one (`data_outliers.h`) is always checked separately.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::contraction {

/// Emits the check for one band of tiles at a time.
class OutlierCheck {
 public:
  /// A result is too small if the largest point exceeds `ratio` times its magnitude.
  OutlierCheck(ir::Builder& code, std::int64_t tiles, double ratio, bool of_weight_gradient);

  /// Updates the variable `largest` with the magnitudes of `points`, lane by lane.
  void add_points(const ir::Expr& largest, std::vector<ir::Expr> points);
  /// Call this when `largest` covers all points of the tile. For a weight gradient, `has_outlier`
  /// is 1 in the lanes that must be checked separately in any case, and 0 in the others.
  void set_limits(const ir::Expr& tile, const ir::Expr& largest, const ir::Expr& has_outlier = {});

  /// The magnitude that each pixel of the tile must reach in at least one lane.
  ir::Expr limit(const ir::Expr& tile);
  ir::Expr too_small(const ir::Expr& tile, const ir::Expr& limit, const ir::Expr& pixel);
  void mark_failed(const ir::Expr& tile);
  ir::Expr has_failed(const ir::Expr& tile);
  void band_passed();

 private:
  [[nodiscard]] ir::Expr vector_at(const ir::Expr& array, const ir::Expr& index) const;
  ir::Expr larger(const ir::Expr& a, const ir::Expr& b);
  void set_pixel_limit(const ir::Expr& tile, const ir::Expr& largest);
  ir::Expr typical_size(const ir::Expr& largest);

  ir::Builder& code_;
  double ratio_;
  bool of_weight_gradient_;
  ir::Expr limits_;       ///< A vector for each tile. NaN marks a tile that has failed.
  ir::Expr lane_limits_;  ///< The limits of the lanes that are checked separately.
  ir::Expr checked_ = 1;  ///< Whether this band's pixels need the check.
  ir::Expr sizes_;        ///< The typical magnitude in this tile, and in the last two that passed.
};

}  // namespace aoe::compiler::cpu::contraction
