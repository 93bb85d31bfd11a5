// Finds the expression of a size from its values at several points.
//
// Rules and passes work on numbers. Every size that they produce is a product or a short sum of the
// sizes that they were given, so running them at a few generic points shows which one it is.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "graph/extent.h"

namespace aoe::graph {

/// No expression has more than three free coefficients, so the other points confirm it.
inline constexpr std::size_t kFittingPoints = 6;

class ExtentFitter {
 public:
  /// A point has a value for each symbol.
  explicit ExtentFitter(std::vector<Dims> points) : points_(std::move(points)) {}

  /// Offers a size that others may be built from.
  void add(const Extent& size);
  [[nodiscard]] Dims values_of(const Extent& extent) const;
  /// The expression that has these values at the points, if one is found.
  std::optional<Extent> fit(const Dims& values);

 private:
  struct Known {
    Extent extent;
    Dims values;
  };

  void add_known(const Extent& extent);
  /// Divides by known sizes from number `first` on, and matches the rest with one or two terms.
  [[nodiscard]] std::optional<Extent> factorise(const Dims& values, std::size_t first,
                                                const std::vector<Known>& terms, bool two) const;

  std::vector<Dims> points_;
  std::vector<Known> known_;
  std::map<Dims, Extent> fitted_;
};

}  // namespace aoe::graph
