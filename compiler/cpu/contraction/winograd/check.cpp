#include "compiler/cpu/contraction/winograd/check.h"

#include <limits>

#include "compiler/cpu/copy.h"

namespace aoe::compiler::cpu::contraction {
namespace {

using ir::Expr;

constexpr double kNoSize = std::numeric_limits<double>::infinity();

/// The smallest magnitude that a result may have, or NaN if the inverse transform may overflow.
Expr limit_for(const Expr& largest, double ratio) {
  constexpr double kMaxGrowth = 128;
  return largest * ir::real(1 / ratio) + largest * ir::real(kMaxGrowth) * ir::real(0);
}

}  // namespace

OutlierCheck::OutlierCheck(ir::Builder& code, std::int64_t tiles, double ratio,
                           bool of_weight_gradient)
    : code_(code),
      ratio_(ratio),
      of_weight_gradient_(of_weight_gradient),
      limits_(code.local("limits", tiles * code.lanes())) {
  if (!of_weight_gradient) return;
  lane_limits_ = code.local("lane_limits", tiles * code.lanes());
  sizes_ = code.local("usual_sizes", 3 * code.lanes());
  checked_ = code.var("checked", 1);
  emit_fill(code, sizes_, 3 * code.lanes());
}

Expr OutlierCheck::vector_at(const Expr& array, const Expr& index) const {
  return array + index * code_.lanes();
}

Expr OutlierCheck::larger(const Expr& a, const Expr& b) {
  return code_.let("larger", ir::lanewise(ir::Op::MaxMagnitude, a, b));
}

void OutlierCheck::add_points(const Expr& largest, std::vector<Expr> points) {
  for (Expr& point : points) point = ir::lanewise(ir::Op::Abs, point);
  // Reduce as a tree. A serial chain through all points would be the transform's critical path.
  for (std::size_t i = 0; i + 1 < points.size(); i += 2) {
    points.push_back(larger(points[i], points[i + 1]));
  }
  code_.assign(largest, larger(largest, points.back()));
}

// Splits the lanes into four groups, and takes the smallest of their nonzero maxima. That is not an
// outlier, unless every group has one.
Expr OutlierCheck::typical_size(const Expr& largest) {
  constexpr std::int64_t kGroups = 4;
  constexpr double kPointsOverResults = 8;  // On normally distributed data.
  const Expr usual = code_.var("usual", largest);
  for (std::int64_t half = code_.lanes() / 2; half > 0; half /= 2) {
    if (half == kGroups / 2) {
      code_.assign(usual, ir::select(ir::equal(usual, ir::real(0)), ir::real(kNoSize), usual));
    }
    const Expr other = code_.shuffle(usual, usual, [&](std::int64_t lane) { return lane ^ half; });
    code_.assign(usual, half >= kGroups ? larger(usual, other) : ir::min(usual, other));
  }
  return code_.let("usual_size", usual * ir::real(1 / kPointsOverResults));
}

void OutlierCheck::set_limits(const Expr& tile, const Expr& largest, const Expr& has_outlier) {
  if (!of_weight_gradient_) return set_pixel_limit(tile, largest);
  const Expr earlier = code_.let(
      "earlier_size", ir::min(code_.load(vector_at(sizes_, 1)), code_.load(vector_at(sizes_, 2))));
  const Expr own = code_.let("own_limit", limit_for(largest, ratio_));
  const Expr is_large = ir::select(ir::less_equal(own, earlier), has_outlier, ir::real(1));
  code_.assign(checked_, ir::any_lane(ir::less(ir::real(0), is_large)));
  code_.when(checked_, [&] {
    const Expr usual = typical_size(largest);
    code_.store(sizes_, usual);
    code_.store(vector_at(lane_limits_, tile),
                ir::select(ir::less_equal(own, ir::max(usual, earlier)), own * has_outlier, own));
    set_pixel_limit(tile, largest);
  });
}

void OutlierCheck::set_pixel_limit(const Expr& tile, const Expr& largest) {
  for (std::int64_t half = code_.lanes() / 2; half > 0; half /= 2) {
    const auto opposite = [&](std::int64_t lane) { return lane ^ half; };
    code_.assign(largest, larger(largest, code_.shuffle(largest, largest, opposite)));
  }
  code_.store(vector_at(limits_, tile), limit_for(largest, ratio_));
}

Expr OutlierCheck::limit(const Expr& tile) {
  return code_.let("limit", code_.load(vector_at(limits_, tile)));
}

Expr OutlierCheck::too_small(const Expr& tile, const Expr& limit, const Expr& pixel) {
  const Expr size = ir::lanewise(ir::Op::Abs, pixel);
  Expr all_small = ir::equal(ir::any_lane(ir::less_equal(limit, size)), 0);
  if (!of_weight_gradient_) return all_small;
  const Expr one_small = ir::any_lane(ir::less(size, code_.load(vector_at(lane_limits_, tile))));
  return ir::select(checked_, ir::either(all_small, one_small), 0);
}

void OutlierCheck::mark_failed(const Expr& tile) {
  code_.store(vector_at(limits_, tile), ir::real(std::numeric_limits<double>::quiet_NaN()));
}

Expr OutlierCheck::has_failed(const Expr& tile) {
  const Expr least = code_.let("least", ir::element(vector_at(limits_, tile)));
  return ir::equal(ir::equal(least, least), 0);
}

void OutlierCheck::band_passed() {
  if (!of_weight_gradient_) return;
  // A tile also passes if an outlier reaches all its taps. Do not remember such a size as typical,
  // or later outliers would pass unchecked.
  constexpr double kMaxRise = 16;
  const Expr last = ir::element(vector_at(sizes_, 1));
  const Expr bound =
      ir::select(ir::equal(last, ir::real(0)), ir::real(kNoSize), last * ir::real(kMaxRise));
  code_.when(ir::both(checked_, ir::less(ir::element(sizes_), bound)), [&] {
    code_.store(vector_at(sizes_, 2), code_.load(vector_at(sizes_, 1)));
    code_.store(vector_at(sizes_, 1), code_.load(sizes_));
  });
}

}  // namespace aoe::compiler::cpu::contraction
