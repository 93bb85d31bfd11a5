// Evaluates a chain at one position of its domain, for one register of elements.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "compiler/cpu/map_reduce/chain.h"
#include "compiler/cpu/sizes.h"
#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::map_reduce {

/// The pointer to each buffer, and the value of each scalar.
using Arguments = std::map<graph::ValueId, ir::Expr>;

/// A position, and the values that have been emitted for it. Each value is emitted at most once. A
/// copy that is made inside a loop reuses the values from outside.
class Cursor {
 public:
  Cursor(ir::Builder& code, const Chain& chain, const Arguments& arguments);

  /// A copy that is `offset` registers past element `first` of the axis. `remaining` elements are
  /// left from `first` on.
  [[nodiscard]] Cursor moved(std::size_t axis, const ir::Expr& first, std::int64_t offset,
                             const ir::Expr& remaining) const;
  [[nodiscard]] const ir::Expr& active() const { return active_; }
  /// Its offset in scratch that has a float for each element along `axes`, padded to whole vectors.
  [[nodiscard]] ir::Expr place(const std::vector<std::size_t>& axes) const;
  [[nodiscard]] ir::Expr address(graph::ValueId buffer) const;

  /// Supplies a value that the cursor should not compute itself, such as a reduction's result.
  void define(graph::ValueId id, const ir::Expr& value) { values_.insert_or_assign(id, value); }
  ir::Expr value(graph::ValueId id);
  /// Emits the values that `targets` need and that do not vary along `loops`.
  void hoist(std::span<const graph::ValueId> targets, AxisSet loops);
  void store(graph::ValueId output);

 private:
  ir::Expr compute(graph::ValueId id);
  /// Like `value`, but rounds a reduction's float32 total to its dtype.
  ir::Expr typed_value(graph::ValueId id);
  ir::Expr random_key(graph::ValueId seed);
  /// The value of an iota, or the counter of a random number, in the first lane.
  [[nodiscard]] ir::Expr counter(graph::ValueId id) const;

  ir::Builder* code_;
  const Chain* chain_;
  const Arguments* arguments_;
  std::vector<ir::Expr> index_;
  ir::Expr active_;
  std::map<graph::ValueId, ir::Expr> values_;
  std::map<graph::ValueId, ir::Expr> keys_;  ///< The random key of each seed.
};

/// The cursors of one tile, which advance together.
using Cursors = std::vector<Cursor>;

/// Emits all loads before the first store, because an output may alias an input.
void store_all(Cursors& cursors, const std::vector<graph::ValueId>& outputs);
/// Combines two partial results of a reduction.
ir::Expr combine(const Chain& chain, graph::ValueId reduction, const ir::Expr& a,
                 const ir::Expr& b);

}  // namespace aoe::compiler::cpu::map_reduce
