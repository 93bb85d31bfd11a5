// Depthwise convolution and its gradients.
#pragma once

#include "compiler/cpu/window/tiles.h"

namespace aoe::kernels::window {

/// The forward operator, or its input's gradient.
void emit_depthwise(ir::Builder& code, const Problem& problem, const Tiles& tiles);
/// Tiles must divide the result's gradient.
void emit_weight_gradient(ir::Builder& code, const Problem& problem, const Tiles& tiles);

}  // namespace aoe::kernels::window
