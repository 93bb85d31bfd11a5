// Lowers a matmul or a convolution with open sizes, whose extents and strides are expressions.
#pragma once

#include <vector>

#include "compiler/cpu/contraction/lowering.h"

namespace aoe::compiler::cpu::contraction {

/// Decides which operand is copied, and returns the contractions in their final order. The result's
/// type in `lowering` must be final. Its operands are not exchanged.
std::vector<Contraction> lower_open(const graph::Subgraph& subgraph, const Epilogue& epilogue,
                                    const LayoutChoices& choices, Lowering& lowering);

/// Whether to estimate the subgraph at a larger size too, and by which factor on its rows. A kernel
/// that is meant for a few rows will also be given many.
std::int64_t growth_to_estimate(const graph::Subgraph& subgraph);

}  // namespace aoe::compiler::cpu::contraction
