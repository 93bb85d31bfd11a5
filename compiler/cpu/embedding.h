// Looking rows up in a table, and the gradient of that.
#pragma once

#include <memory>

#include "compiler/family.h"

namespace aoe::kernels {

std::unique_ptr<Generator> make_embedding(const graph::Subgraph& subgraph, const Target& target);

}  // namespace aoe::kernels
