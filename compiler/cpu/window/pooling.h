// Max pooling, and average pooling with its gradient.
#pragma once

#include "compiler/cpu/window/tiling.h"

namespace aoe::compiler::cpu::window {

void emit_pooling(ir::Builder& code, const WindowLayer& layer, const WindowTiling& tiles);

}  // namespace aoe::compiler::cpu::window
