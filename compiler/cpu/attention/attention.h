// Fused attention and its gradient. The scores exist only a block at a time, in a task's scratch.
#pragma once

#include <memory>

#include "compiler/family.h"

namespace aoe::kernels {

std::unique_ptr<Generator> make_attention(const graph::Subgraph& subgraph, const Target& target);

}  // namespace aoe::kernels
