// What the direct algorithm fetches ahead of its use.
#pragma once

#include <array>
#include <vector>

#include "compiler/cpu/contraction/micro_kernel.h"
#include "compiler/cpu/contraction/packing.h"

namespace aoe::kernels {

/// While a tile is held, each of its uses fetches a share of the next one.
std::vector<Lookahead> next_tile(const Nest& nest, const std::array<Panels, 2>& panels,
                                 const Assignment& work, const std::array<TileSide, 2>& sides,
                                 const DepthBlock& block);

/// What the block after number `index` of a task reads, and this one does not. After a task's last
/// comes the next task's first.
WishList next_block(const Nest& nest, const std::array<PackedOperand, 2>& operands,
                    const ir::Expr& task, const Assignment& work, const ir::Expr& index,
                    const DepthBlock& block);

}  // namespace aoe::kernels
