// Turns the stores to one buffer into ones that bypass the caches.
#pragma once

#include "compiler/ir/program.h"

namespace aoe::compiler::ir {

/// Does nothing unless the program's only use of `pointer` is to store whole vectors: a cache line
/// that is also read, or is partly written, would go to memory and back. If `pointer` equals one of
/// `inputs` at run time, that call uses plain stores, because it has just read each line.
void stream_stores(Program& program, const Expr& pointer, const std::vector<Expr>& inputs);

}  // namespace aoe::compiler::ir
