// The values of a chain at one register's worth of its domain.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "compiler/cpu/map_reduce/chain.h"
#include "compiler/cpu/sizes.h"
#include "compiler/ir/builder.h"

namespace aoe::kernels::map_reduce {

/// The pointer to each buffer and the float of each scalar.
using Arguments = std::map<graph::ValueId, ir::Expr>;

/// Emits each value at most once. A copy made inside a loop inherits what is known outside it.
class Point {
 public:
  Point(ir::Builder& code, const Chain& chain, const Arguments& arguments);

  /// `offset` registers past the element `first` of the axis, where `remaining` elements are left.
  [[nodiscard]] Point moved(std::size_t axis, const ir::Expr& first, std::int64_t offset,
                            const ir::Expr& remaining) const;
  [[nodiscard]] const ir::Expr& active() const { return active_; }
  /// Its place in scratch that has a float for each element along `axes`, in whole vectors.
  [[nodiscard]] ir::Expr place(const std::vector<std::size_t>& axes) const;
  [[nodiscard]] ir::Expr address(graph::ValueId buffer) const;

  /// Gives it a value that it cannot or need not compute, such as a reduction's.
  void define(graph::ValueId id, const ir::Expr& value) { values_.insert_or_assign(id, value); }
  ir::Expr value(graph::ValueId id);
  /// Computes all that `targets` need and that does not change along `loops`.
  void hoist(std::span<const graph::ValueId> targets, AxisSet loops);
  void store(graph::ValueId output);

 private:
  ir::Expr compute(graph::ValueId id);
  /// Like `value`, which leaves a reduction's total in float32.
  ir::Expr typed_value(graph::ValueId id);
  ir::Expr random_key(graph::ValueId seed);
  [[nodiscard]] ir::Expr offset(graph::ValueId id, decltype(loop_stride) step) const;

  ir::Builder* code_;
  const Chain* chain_;
  const Arguments* arguments_;
  std::vector<ir::Expr> index_;
  ir::Expr active_;
  std::map<graph::ValueId, ir::Expr> values_;
  std::map<graph::ValueId, ir::Expr> keys_;  ///< Of seeds.
};

/// The points that are swept together.
using Points = std::vector<Point>;

/// Every load comes before the first store, as an output may be an input.
void store_all(Points& points, const std::vector<graph::ValueId>& outputs);
/// Joins two partial results of a reduction.
ir::Expr combine(const Chain& chain, graph::ValueId reduction, const ir::Expr& a,
                 const ir::Expr& b);

}  // namespace aoe::kernels::map_reduce
