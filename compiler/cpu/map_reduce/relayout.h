// Layout changes, alone or around a chain whose buffers disagree on the innermost axis.
#pragma once

#include <cstdint>

#include "compiler/ir/builder.h"
#include "graph/graph.h"

namespace aoe::kernels::map_reduce {

/// The chain with new strides for the buffers that are better transposed than gathered from.
graph::Subgraph with_one_layout(graph::Subgraph chain);

/// A buffer, laid out as that value of that chain is.
struct Strided {
  ir::Expr pointer;
  const graph::Subgraph& chain;
  graph::ValueId id;
};

/// A stage of at most `tasks` tasks that copies a tensor, in boxes of about `side`² elements.
void emit_relayout(ir::Builder& code, const Strided& to, const Strided& from, std::int64_t side,
                   std::int64_t tasks);

}  // namespace aoe::kernels::map_reduce
