// Layout changes, alone or around a chain whose buffers disagree on the innermost axis.
#pragma once

#include <cstdint>

#include "compiler/ir/builder.h"
#include "graph/graph.h"

namespace aoe::compiler::cpu::map_reduce {

/// Returns the chain with new strides for the buffers that are cheaper to transpose than to gather.
graph::Subgraph with_one_layout(graph::Subgraph chain);

/// A pointer to a buffer that has the layout of value `id` in `chain`.
struct StridedBuffer {
  ir::Expr pointer;
  const graph::Subgraph& chain;
  graph::ValueId id;
  bool is_copy = false;  ///< Whether it is one of `Chain::copies`.
};

/// Adds a stage of at most `tasks` tasks that copies a tensor in boxes of about `side`² elements.
void emit_relayout(ir::Builder& code, const StridedBuffer& to, const StridedBuffer& from,
                   std::int64_t side, const ir::Expr& tasks);

}  // namespace aoe::compiler::cpu::map_reduce
