// Max pooling, and average pooling with its gradient.
#pragma once

#include "compiler/cpu/window/tiles.h"

namespace aoe::kernels::window {

void emit_pooling(ir::Builder& code, const Problem& problem, const Tiles& tiles);

}  // namespace aoe::kernels::window
