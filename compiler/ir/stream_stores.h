// Turns the stores to one buffer into ones that bypass the caches.
#pragma once

#include "compiler/ir/program.h"

namespace aoe::kernels::ir {

/// Changes nothing unless the program only stores whole vectors through `pointer`: a line that is
/// also read, or written in part, would go to memory and back.
/// A call in which it is one of `inputs` keeps plain stores, as it has just read each line.
void stream_stores(Program& program, const Expr& pointer, const std::vector<Expr>& inputs);

}  // namespace aoe::kernels::ir
