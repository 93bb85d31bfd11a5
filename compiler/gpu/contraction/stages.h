// The stages of a contraction: the pipelined product, and the sum of its parts if it is split.
#pragma once

#include "compiler/gpu/contraction/schedule.h"

namespace aoe::compiler::gpu {

void emit_product(DeviceBuilder& code, const graph::Subgraph& subgraph, const Arguments& arguments,
                  const Gemm& gemm, const GemmSchedule& schedule);

}  // namespace aoe::compiler::gpu
