// Software prefetching for the direct algorithm.
#pragma once

#include <array>
#include <vector>

#include "compiler/cpu/contraction/direct/packing.h"
#include "compiler/cpu/micro_kernel/register_tile.h"

namespace aoe::compiler::cpu::contraction {

/// What a register tile should prefetch: each use of the held tile fetches a share of the next one.
std::vector<Lookahead> next_tile(const LoopNest& nest, const std::array<Panels, 2>& panels,
                                 const TaskWork& work, const std::array<TileSide, 2>& sides,
                                 const DepthBlock& block);

/// Queues the data that depth block `index` + 1 reads and block `index` does not. A task's last
/// block is followed by the next task's first.
PrefetchQueue next_block(const LoopNest& nest, const std::array<PackedOperand, 2>& operands,
                         const ir::Expr& task, const TaskWork& work, const ir::Expr& index,
                         const DepthBlock& block);

}  // namespace aoe::compiler::cpu::contraction
