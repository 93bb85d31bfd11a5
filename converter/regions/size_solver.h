// What is known of a model's symbols at some place in it, and sample values that agree with that.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "graph/extent.h"
#include "runtime/om/interpreted.h"

namespace aoe::regions {

using graph::Dims;
using graph::Extent;
using graph::Extents;

/// A copy shares the symbols, and learns on its own. So what a branch requires stays in the branch.
class SizeSolver {
 public:
  SizeSolver();

  Extent add_symbol(runtime::om::Symbol symbol);
  [[nodiscard]] const std::vector<runtime::om::Symbol>& symbols() const { return *symbols_; }

  /// Replaces each symbol that is known to equal an expression of earlier ones.
  [[nodiscard]] Extent resolve(const Extent& extent) const;
  [[nodiscard]] Extents resolve(const Extents& extents) const;
  /// Adds the extent's symbols, and those that they resolve to at any step.
  void collect_symbols(const Extent& extent, std::set<std::size_t>& into) const;
  [[nodiscard]] bool is_nonnegative(const Extent& extent) const;
  [[nodiscard]] std::int64_t typical(const Extent& extent) const;
  [[nodiscard]] Dims typical_point() const;

  /// Notes that some tensor has this size. The points then keep it above 2, as rules and passes
  /// treat the sizes 0 and 1 specially. Returns false if no such points are found.
  bool note_size(const Extent& size);
  /// Learns that the two are equal. Returns false, and learns nothing, if no points are found at
  /// which they are.
  bool equate(const Extent& a, const Extent& b);

  /// `graph::kFittingPoints` values for each symbol, which satisfy all that was noted.
  const std::vector<Dims>& points();
  /// Chooses points at which none of these sizes could be taken for a constant, and none of their
  /// quotients for another. With `anew`, no point stays as it is. Returns false if a size is the
  /// same at all of them.
  bool separate(const Extents& sizes, bool anew);

 private:
  struct Constraint {
    Extent value;
    bool is_zero = false;  ///< Otherwise it is at least 0.
  };

  [[nodiscard]] static bool holds(const Constraint& constraint, const Dims& point);
  void complete(Dims& point) const;
  std::int64_t draw(std::size_t symbol, int effort);
  bool repair(Dims& point);
  bool repair_all();

  std::shared_ptr<std::vector<runtime::om::Symbol>> symbols_;
  std::map<std::size_t, Extent> solved_;
  std::set<Extent> sizes_;
  std::vector<Constraint> constraints_;
  std::vector<Dims> points_;
  std::mt19937_64 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): conversions are repeatable.
};

}  // namespace aoe::regions
