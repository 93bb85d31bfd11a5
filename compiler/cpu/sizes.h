// A subgraph's extents and strides as expressions: constants, or what a bucket's kernel is given at
// run time. Scratch, tasks and tiles are always laid out for the subgraph's own, largest sizes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/ir/builder.h"
#include "graph/analysis/chain.h"

namespace aoe::kernels {

ir::Expr loop_extent(const graph::ChainAxis& axis);
/// Of a buffer.
ir::Expr loop_stride(const graph::ChainAxis& axis, graph::ValueId id);
/// Of the position behind an iota or a random number.
ir::Expr loop_step(const graph::ChainAxis& axis, graph::ValueId id);

ir::Expr blocks_in(const ir::Expr& extent, std::int64_t size);

/// `Builder::unflatten`, where some of the `largest` extents are smaller at run time.
std::vector<ir::Expr> digits_of(ir::Builder& code, const ir::Expr& index,
                                std::span<const ir::Expr> extents, const graph::Dims& largest,
                                const std::string& name = "i");
ir::Expr volume_of(ir::Builder& code, std::span<const ir::Expr> extents);

/// Share number `index` of `total`, dealt out in `parts` that differ by one at most.
ir::Range even_share(ir::Builder& code, const std::string& name, const ir::Expr& index,
                     std::int64_t parts, const ir::Expr& total, std::int64_t largest);
/// `Builder::block`. Where `total` is open, the blocks stay as many and shrink alike, so that the
/// tasks stay in balance. Some may then be empty.
ir::Range portion(ir::Builder& code, const std::string& name, const ir::Expr& index,
                  std::int64_t size, const ir::Expr& total, std::int64_t largest);

}  // namespace aoe::kernels
