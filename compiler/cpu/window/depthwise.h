// Depthwise convolution and its gradients.
#pragma once

#include "compiler/cpu/window/tiling.h"

namespace aoe::compiler::cpu::window {

/// Emits the convolution or its input gradient.
void emit_depthwise(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles);
/// The tile's size must divide that of the output gradient.
void emit_weight_gradient(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles);

}  // namespace aoe::compiler::cpu::window
