// The knob `stream`, for any family: results too large for L3 go straight to memory. That saves
// reading each of their lines before it is written.
#pragma once

#include "compiler/family.h"

namespace aoe::kernels {

/// `family` itself, if no result is that large.
std::unique_ptr<Generator> with_streaming(std::unique_ptr<Generator> family,
                                          const graph::Subgraph& subgraph, const Target& target);

}  // namespace aoe::kernels
