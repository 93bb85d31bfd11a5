// The contraction family: matmul, convolution and its gradients, each with an epilogue.
#pragma once

#include <memory>

#include "compiler/family.h"

namespace aoe::kernels {

std::unique_ptr<Generator> make_contraction(const graph::Subgraph& subgraph, const Target& target);

}  // namespace aoe::kernels
