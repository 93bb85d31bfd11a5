// Work that is done an element at a time: chains in int64, `take`, `argmax` and `cumsum`.
#pragma once

#include <memory>

#include "compiler/family.h"

namespace aoe::kernels {

std::unique_ptr<Generator> make_indexing(const graph::Subgraph& subgraph, const Target& target);

}  // namespace aoe::kernels
