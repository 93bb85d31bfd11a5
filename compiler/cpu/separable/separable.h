// A depthwise convolution fused with its 1×1 neighbours. The wide tensors between them never leave
// a core's cache: a task goes down its share of the rows, one band at a time.
#pragma once

#include <memory>

#include "compiler/family.h"
#include "graph/analysis/separable.h"

namespace aoe::kernels {

std::unique_ptr<Generator> make_separable(const graph::Separable& parts, const Target& target);

}  // namespace aoe::kernels
