// Exporters and padded batches give causality and padding as an additive mask. A kernel with open
// sizes leaves out the last keys if that mask hides them from a whole panel, and if that is exact.
#pragma once

#include <vector>

#include "compiler/cpu/attention/head.h"

namespace aoe::compiler::cpu::attention {

bool may_skip_keys(const AttentionLayer& layer);

/// A variable with the number of keys before the whole vectors of them that are masked.
ir::Expr unmasked_keys(ir::Builder& code, const AttentionLayer& layer, const HeadEmitter& head,
                       const Panel& panel);

/// Whether the masked keys from `first` on would change nothing: each query has a far larger score
/// in `row_max`, and no operand is a NaN or large enough to outweigh the mask. `others` are further
/// scratch matrices that would multiply those keys' weights, and are as high as the values are
/// wide.
ir::Expr adds_nothing_from(ir::Builder& code, const AttentionLayer& layer, const HeadEmitter& head,
                           const Panel& panel, const ir::Expr& first, const ir::Expr& row_max,
                           const std::vector<ir::Expr>& others = {});

}  // namespace aoe::compiler::cpu::attention
