// Depthwise convolution and its gradients.
#pragma once

#include "compiler/cpu/window/tiling.h"
#include "compiler/generator.h"

namespace aoe::compiler::cpu::window {

/// Emits the convolution or its input gradient.
void emit_depthwise(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles,
                    const Target& target);
/// The tile's size must divide that of the output gradient.
void emit_weight_gradient(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles,
                          const Target& target);

}  // namespace aoe::compiler::cpu::window
