// A subgraph's extents and strides as expressions. They are constants, or are open: given to the
// kernel at run time. `graph/analysis/open_sizes.h` has the rules.
#pragma once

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

ir::Expr block_count(const ir::Expr& extent, std::int64_t size);

/// Like `Builder::unflatten`, but the extents may be open. `largest` has their upper bounds.
std::vector<ir::Expr> open_unflatten(ir::Builder& code, const ir::Expr& index,
                                     std::span<const ir::Expr> extents, const graph::Dims& largest,
                                     const std::string& name = "i");
ir::Expr volume_of(ir::Builder& code, std::span<const ir::Expr> extents);

/// Part number `index` of `total`, when that is split into `parts` whose sizes differ by at most
/// one.
ir::Range even_share(ir::Builder& code, const std::string& name, const ir::Expr& index,
                     std::int64_t parts, const ir::Expr& total, std::int64_t largest);
/// Like `Builder::block`. If `total` is open, the number of blocks stays the same and all shrink
/// equally, so that the tasks stay balanced. Some blocks may then be empty.
ir::Range open_block(ir::Builder& code, const std::string& name, const ir::Expr& index,
                     std::int64_t size, const ir::Expr& total, std::int64_t largest);

}  // namespace aoe::compiler::cpu
