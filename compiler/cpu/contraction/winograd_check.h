// Finds the tiles in which Winograd's algorithm spreads a NaN, an infinity or a huge value.
//
// Every result of a tile is a sum of all the tile's points, so its rounding error is in proportion
// to the largest point, however small the result itself is. A tile fails if a point is not finite,
// or if all channels of one of its pixels are far smaller than the largest point.
//
// A weight gradient differs in two ways. An outlier in one channel of an operand may reach a single
// lane, so a lane far above the others is checked by itself. And a channel that is nearly always
// zero gives taps of exactly zero, so a tile passes if it is no larger than earlier ones that did.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/builder.h"

namespace aoe::kernels {

/// Emits the check for one band of tiles at a time.
class OutlierCheck {
 public:
  /// A result is too small if the largest point is over `ratio` times its size.
  OutlierCheck(ir::Builder& code, std::int64_t tiles, double ratio, bool of_weight_gradient);

  /// Raises the variable `largest` to the sizes of `points`, lane by lane.
  void add_points(const ir::Expr& largest, std::vector<ir::Expr> points);
  /// Once `largest` covers all points of the tile.
  void set_limits(const ir::Expr& tile, const ir::Expr& largest);

  /// The least size that a pixel of the tile must have in some lane.
  ir::Expr limit(const ir::Expr& tile);
  ir::Expr too_small(const ir::Expr& tile, const ir::Expr& limit, const ir::Expr& pixel);
  void mark_failed(const ir::Expr& tile);
  ir::Expr has_failed(const ir::Expr& tile);
  void band_passed();

 private:
  [[nodiscard]] ir::Expr vector_at(const ir::Expr& array, const ir::Expr& index) const;
  ir::Expr larger(const ir::Expr& a, const ir::Expr& b);
  void set_pixel_limit(const ir::Expr& tile, const ir::Expr& largest);
  ir::Expr usual_size(const ir::Expr& largest);

  ir::Builder& code_;
  double ratio_;
  bool of_weight_gradient_;
  ir::Expr limits_;       ///< A vector for each tile. NaN marks one that has failed.
  ir::Expr lane_limits_;  ///< Likewise, for the lanes that are checked by themselves.
  ir::Expr checked_ = 1;  ///< Whether this band's pixels need the check.
  ir::Expr sizes_;        ///< The usual size in this tile, and in the last two that passed.
};

}  // namespace aoe::kernels
