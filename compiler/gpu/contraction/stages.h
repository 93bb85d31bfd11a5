// The stages of a contraction: the pipelined product, and the sum of its parts if it is split.
#pragma once

#include "compiler/gpu/contraction/schedule.h"

namespace aoe::kernels::gpu {

void emit_product(Code& code, const graph::Subgraph& subgraph, const Arguments& arguments,
                  const Problem& problem, const Schedule& schedule);

}  // namespace aoe::kernels::gpu
