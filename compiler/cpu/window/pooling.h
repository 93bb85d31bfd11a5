// Max pooling, and average pooling with its gradient.
#pragma once

#include "compiler/cpu/window/tiling.h"
#include "compiler/generator.h"

namespace aoe::compiler::cpu::window {

void emit_pooling(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles,
                  const Target& target);

}  // namespace aoe::compiler::cpu::window
