// A subgraph's extents and strides as expressions. They are constants, or are open: given to the
// kernel at run time, with no upper bound. `graph/analysis/open_sizes.h` has the rules.
//
// The helpers that divide work among tasks take both kinds, and fold to constants for fixed sizes.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"
#include "graph/analysis/chain.h"

namespace aoe::compiler::cpu {

/// A buffer's extent, and its stride, along one of its axes.
ir::Expr axis_extent(const graph::Subgraph& subgraph, graph::ValueId id, std::size_t axis);
ir::Expr axis_stride(const graph::Subgraph& subgraph, graph::ValueId id, std::size_t axis);

ir::Expr loop_extent(const graph::ChainAxis& axis);
/// A buffer's stride along the loop.
ir::Expr loop_stride(const graph::ChainAxis& axis, graph::ValueId id);
/// How far an iota, or the counter of a random number, moves in one iteration.
ir::Expr loop_step(const graph::ChainAxis& axis, graph::ValueId id);

ir::Expr block_count(const ir::Expr& extent, const ir::Expr& size);

/// The product of the extents, for use anywhere in the kernel.
ir::Expr derived_volume(ir::Builder& code, std::span<const ir::Expr> extents);
/// Like `Builder::unflatten`, but the extents may be open.
std::vector<ir::Expr> open_unflatten(ir::Builder& code, const ir::Expr& index,
                                     std::span<const ir::Expr> extents,
                                     const std::string& name = "i");

/// Loops over a range of flat indices, and calls `body` with the digits of each. It divides by an
/// open extent only when that digit wraps around, as such a division costs as much as a short row.
void each_unflattened(ir::Builder& code, const std::string& name, const ir::Range& range,
                      std::span<const ir::Expr> extents, const std::string& digit_name,
                      const std::function<void(const std::vector<ir::Expr>&)>& body);

/// How the number of a stage's tasks follows its work, which may be counted in any unit.
struct TaskRule {
  std::int64_t tuned_tasks = 1;  ///< The tasks at the typical sizes.
  std::int64_t typical_work = 1;
  std::int64_t least_work = 1;  ///< Less than this is not worth another thread.
  std::int64_t threads = 1;
};

/// The tuned number of tasks for the typical work, or if `work` is constant. Less work gets fewer,
/// down to one, and far more work gets more, in multiples of the threads.
ir::Expr task_count(ir::Builder& code, const ir::Expr& work, const TaskRule& rule);

/// `total` items, cut into at most `wanted` parts of equal size, which is a multiple of `grain`.
/// The last may be smaller. The expressions may use only run-time sizes and `Builder::derived`.
class Split {
 public:
  Split(ir::Builder& code, const ir::Expr& total, const ir::Expr& wanted, std::int64_t grain = 1);

  /// No part is empty, unless `total` is 0 and `wanted` is the constant 1.
  [[nodiscard]] const ir::Expr& count() const { return count_; }
  /// Its `max_count` is 0 if the size of a part is open.
  ir::Range part(ir::Builder& code, const std::string& name, const ir::Expr& index) const;

 private:
  ir::Expr total_;
  ir::Expr size_;
  ir::Expr count_;
};

}  // namespace aoe::compiler::cpu
