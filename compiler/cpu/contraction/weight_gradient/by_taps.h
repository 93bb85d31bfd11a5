// A convolution's weight gradient, as one product for each tap of the filter. Each sums only the
// windows in which its tap lies inside the image, so nothing is padded, and any extent may be open.
#pragma once

#include "compiler/cpu/contraction/schedule.h"
#include "compiler/ir/builder.h"

namespace aoe::compiler::cpu::contraction {

/// Vectors run along the image's channels, with `swap` along the gradient's, and in a depthwise
/// convolution along both. Of the other knobs, it reads the register tile, the blocks, `split` and
/// `unroll`.
void emit_by_taps(ir::Builder& code, const graph::Subgraph& subgraph,
                  const ContractionSchedule& schedule);

}  // namespace aoe::compiler::cpu::contraction
